-- One instance's sync, applied atomically. docs/architecture.md describes the keys; message.rs has the argument and the result.
local records, changes, instances, leases, last_batch = unpack(KEYS)
local batch = cjson.decode(ARGV[2])
local me = batch.instance
local DAY = 86400000
local KEPT = 40 * DAY
local PAGE = 256
local LARGEST = 2 ^ 62

-- Here and not in the pipeline, where a refused SELECT would leave the script to run in database 0.
if ARGV[1] ~= '0' then redis.call('SELECT', ARGV[1]) end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- cjson would round numbers to 14 digits.
local function encode(value)
  if type(value) == 'number' then return string.format('%.0f', math.min(value, LARGEST)) end
  if type(value) ~= 'table' then return cjson.encode(value) end
  local parts = {}
  for name, part in pairs(value) do parts[#parts + 1] = cjson.encode(name) .. ':' .. encode(part) end
  return '{' .. table.concat(parts, ',') .. '}'
end

-- Every record that the script reads is an object of numbers, and of such objects.
local function is_figures(value)
  if type(value) ~= 'table' then return false end
  for name, part in pairs(value) do
    if type(name) ~= 'string' or not (type(part) == 'number' or is_figures(part)) then return false end
  end
  return true
end

-- A missing record is empty. One that does not decode is nil, and is never written over.
local function decode(text)
  if not text then return {} end
  local readable, value = pcall(cjson.decode, text)
  return readable and is_figures(value) and value or nil
end

-- The records to return. The instance reports those that it cannot read.
local names, listed = {}, {}
local function list(name)
  if not listed[name] then listed[name], names[#names + 1] = true, name end
end

local stored = redis.call('HMGET', records, 'fleet', 'held:' .. me)
local fleet = decode(stored[1])
local held = decode(stored[2])
if not fleet or not held then
  return redis.error_reply('ERR the record ' .. (fleet and 'held:' .. me or 'fleet') .. ' cannot be read')
end
local fleet_changed = false

local function write(name, text)
  fleet.version = math.max((fleet.version or 0) + 1, now * 1000)
  fleet_changed = true
  redis.call('HSET', records, name, text)
  redis.call('ZADD', changes, encode(fleet.version), name)
end

-- An epoch ends when Redis turns out to have lost something: everything, or this instance's earlier batches.
local applied = tonumber(redis.call('GET', last_batch)) or 0
local epoch = fleet.epoch or 0
if epoch == 0 or batch.epoch > epoch or (batch.epoch == epoch and applied < batch.number - 1) then
  fleet.epoch = math.max(now, epoch + 1, batch.epoch + 1)
  fleet_changed = true
end
local since = math.min(fleet.since or now, batch.since > 0 and batch.since or now)
fleet_changed = fleet_changed or since ~= fleet.since
fleet.since = since

-- First, so that a script which fails half-way adds nothing twice.
if batch.number > applied then redis.call('SET', last_batch, encode(batch.number), 'PX', 7 * DAY) end

local function open_totals(name)
  local totals = decode(redis.call('HGET', records, name))
  if not totals then return list(name) end
  totals.since, totals.at, totals.reserved = totals.since or now, totals.at or now, totals.reserved or 0
  totals.sums, totals.levels = totals.sums or {}, totals.levels or {}
  if totals.epoch ~= fleet.epoch or not totals.base then
    totals.epoch, totals.base = fleet.epoch, {}
    for sum, amount in pairs(totals.sums) do totals.base[sum] = amount end
  end
  return totals
end

local function release(instance)
  local key = 'held:' .. instance
  local amounts = decode(redis.call('HGET', records, key))
  for name, amount in pairs(amounts or {}) do
    local totals = open_totals(name)
    if totals then
      totals.reserved = math.max(totals.reserved - amount, 0)
      write(name, encode(totals))
    end
  end
  if amounts then redis.call('HDEL', records, key) else list(key) end
  redis.call('ZREM', instances, instance)
  redis.call('ZREM', leases, instance)
end

redis.call('ZADD', leases, encode(now + batch.lease), me)
for _, dead in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', encode(now), 'LIMIT', 0, 16)) do release(dead) end
local joined = tonumber(redis.call('ZSCORE', instances, me))
if not joined then
  joined = now
  redis.call('ZADD', instances, encode(now), me)
end

local function apply(entry)
  local totals = open_totals(entry.name)
  if not totals then return end
  local sums, base = totals.sums, totals.base
  -- Each instance knew a part of the old total, so the greatest is the best, and adding them would count twice.
  for sum, amount in pairs(entry.restore) do
    local missing = amount - (base[sum] or 0)
    if missing > 0 then sums[sum], base[sum] = (sums[sum] or 0) + missing, amount end
  end
  for sum, amount in pairs(entry.add) do sums[sum] = (sums[sum] or 0) + amount end
  for sum in pairs(sums) do
    local period, day = string.match(sum, '^(%a+):(%d+)$')
    if day and day * DAY < now - (period == 'day' and 3 or 34) * DAY then sums[sum], base[sum] = nil, nil end
  end
  for rate, use in pairs(entry.rates) do
    local level = math.max((totals.levels[rate] or 0) - math.max(now - totals.at, 0) * use.limit, 0)
    totals.levels[rate] = math.max(level + use.add * 60000, use.at_least)
  end
  totals.at = now
  totals.reserved = math.max(totals.reserved + entry.reserved - (held[entry.name] or 0), 0)
  held[entry.name] = entry.reserved > 0 and entry.reserved or nil
  write(entry.name, encode(totals))
end

local cursor, left = 0, 0
if batch.epoch == fleet.epoch then
  if batch.number > applied and #batch.entries > 0 then
    for _, entry in ipairs(batch.entries) do apply(entry) end
    if next(held) then
      redis.call('HSET', records, 'held:' .. me, encode(held))
    elseif stored[2] then
      redis.call('HDEL', records, 'held:' .. me)
    end
  end
  for _, entry in ipairs(batch.entries) do list(entry.name) end
  for _, swap in ipairs(batch.swaps) do
    if (redis.call('HGET', records, swap.name) or '') == swap.expected then write(swap.name, swap.text) end
    list(swap.name)
  end

  cursor = fleet.version or 0
  if batch.cursor < cursor then
    local changed = redis.call('ZRANGEBYSCORE', changes, '(' .. encode(batch.cursor), '+inf', 'LIMIT', 0, PAGE)
    for _, name in ipairs(changed) do list(name) end
    if #changed == PAGE then
      cursor = tonumber(redis.call('ZSCORE', changes, changed[PAGE]))
      left = redis.call('ZCOUNT', changes, '(' .. encode(cursor), '+inf')
    end
  end
end

if batch.number % 16 == 1 then
  local expired = redis.call('ZRANGEBYSCORE', changes, '-inf', encode((now - KEPT) * 1000), 'LIMIT', 0, PAGE)
  if #expired > 0 then
    redis.call('HDEL', records, unpack(expired))
    redis.call('ZREM', changes, unpack(expired))
  end
end
if fleet_changed then redis.call('HSET', records, 'fleet', encode(fleet)) end
if fleet_changed or joined == now or batch.number % 16 == 1 then
  for _, key in ipairs({ records, changes, instances, leases }) do redis.call('PEXPIRE', key, KEPT) end
end

local status = string.format(
  '{"now":%.0f,"epoch":%.0f,"cursor":%.0f,"left":%d,"rank":%d,"instances":%d,"joined":%.0f,"since":%.0f}',
  now, fleet.epoch, cursor, left, redis.call('ZRANK', instances, me), redis.call('ZCARD', instances), joined, since)
return { status, names, #names > 0 and redis.call('HMGET', records, unpack(names)) or {} }
