-- The access log, as a ClickHouse table. Load it with:
--   clickhouse-client --date_time_input_format=best_effort -q 'INSERT INTO fusebox_requests FORMAT JSONEachRow' <access.log
-- A null becomes an empty string in the columns that are not Nullable.
CREATE TABLE IF NOT EXISTS fusebox_requests
(
    time                DateTime64(3, 'UTC'),
    request_id          String,
    trace_id            String,
    tenant              LowCardinality(String),
    team                LowCardinality(String),
    user                String,
    model               String,
    route               LowCardinality(String),
    api                 LowCardinality(String),
    stream              Bool,
    drill               Bool,
    outcome             LowCardinality(String),
    status              UInt16,
    error               LowCardinality(String),
    target              LowCardinality(String),
    attempts            Array(Tuple(target String, outcome String, status Nullable(UInt16), duration_ms UInt32, translated String, code String, request_id String, dropped Array(String), changed Array(String))),
    charges             Array(Tuple(target String, model String, cost_usd Nullable(Decimal(18, 9)))),
    input_tokens        UInt64,
    cached_input_tokens UInt64,
    cache_write_tokens  UInt64,
    output_tokens       UInt64,
    images              UInt32,
    audio_ms            UInt64,
    characters          UInt64,
    usage_estimated     Bool,
    cost_usd            Nullable(Decimal(18, 9)),
    price_estimated     Bool,
    first_token_ms      Nullable(UInt32),
    duration_ms         UInt32
)
ENGINE = MergeTree
PARTITION BY toYYYYMM(time)
ORDER BY (toDate(time), tenant, time);
