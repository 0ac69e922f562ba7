-- Keeps the fleet's history. docs/architecture.md describes the keys; history/message.rs has the argument and the result.
local records, pages, changes, incidents = unpack(KEYS)
local database, prefix, most_incidents = ARGV[1], ARGV[2], tonumber(ARGV[3])
local request = cjson.decode(ARGV[4])
local cursor = request.cursor
local DAY, PARTS, LARGEST = 86400000, 64, 2 ^ 62
-- As in history/rows.rs and history/page.rs.
local MOST_DETAILED, MOST_WITH_TENANT, OTHER, SPEND_DAYS, MINUTE_DAYS = 384, 512, '\t(other)', 92, 2
-- A busy fleet changes all of today's pages all the time, so only a gateway that is further behind than that hurries.
local PAGES_READ, CHANGES_READ, FAR_BEHIND, MOST_BYTES = 64, 256, 128, 250000

if database ~= '0' then redis.call('SELECT', database) end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Lua and cjson would round a number to 14 digits.
local function digits(number) return string.format('%.0f', math.min(number, LARGEST)) end

local answer = { pages = {}, incidents = {}, damaged = {}, bytes = 0, has_more = false }
local function result(is_taken)
  return string.format(
    '{"is_taken":%s,"has_more":%s,"cursor":{"version":%.0f,"next_page":%.0f,"has_read_all":%s},"pages":[%s],"incidents":{%s},"damaged":[%s]}',
    tostring(is_taken), tostring(answer.has_more), cursor.version, cursor.next_page, tostring(cursor.has_read_all),
    table.concat(answer.pages, ','), table.concat(answer.incidents, ','), table.concat(answer.damaged, ','))
end

-- After a loss of data, a gateway must first offer what it knows.
local fleet = cjson.decode(redis.call('HGET', records, 'fleet') or '{}')
if fleet.epoch ~= request.epoch then return result(false) end

local version = tonumber(redis.call('ZRANGE', changes, -1, -1, 'WITHSCORES')[2]) or 1
local function note_change(name)
  version = math.max(version + 1, now * 1000)
  redis.call('ZADD', changes, digits(version), name)
  for _, key in ipairs({ pages, changes, incidents }) do redis.call('PEXPIRE', key, (SPEND_DAYS + 1) * DAY) end
end

-- A row that does not decode is nil, and is never written over.
local function figures_in(text)
  local figures = { string.match(text, '^%[(%d+),(%d+),(%d+),(%d+),(%d+),(%d+)%]$') }
  return figures[1] and figures
end

local function row_in(page, name) return figures_in(redis.call('HGET', page, name) or '[0,0,0,0,0,0]') end

local function add(page, name, more)
  local figures = row_in(page, name)
  if not figures then return end
  for at = 1, 6 do figures[at] = digits(figures[at] + more[at]) end
  redis.call('HSET', page, name, '[' .. table.concat(figures, ',') .. ']')
end

-- `base` has the part of a page that is from before this epoch. Each gateway knew some of that, so the most is the best.
local function restore(page, base, name, known)
  local missing = row_in(base, name)
  if not missing then return end
  for at = 1, 6 do missing[at] = math.max(known[at] - missing[at], 0) end
  add(base, name, missing)
  add(page, name, missing)
end

local function enter_epoch(page, base, numbers)
  if redis.call('HGET', numbers, 'epoch') == digits(fleet.epoch) then return end
  local fields = redis.call('HGETALL', page)
  for at = 1, #fields, 2 do redis.call('HSET', base, fields[at], fields[at + 1]) end
  redis.call('HSET', numbers, 'epoch', digits(fleet.epoch))
end

local function name_with_room(page, name)
  local size = redis.call('HLEN', page)
  if size < MOST_DETAILED or redis.call('HEXISTS', page, name) == 1 then return name end
  local team, tenant = string.match(name, '^([^\t]*)(\t[^\t]*)')
  name = team .. tenant .. string.rep(OTHER, 3)
  if size < MOST_WITH_TENANT or redis.call('HEXISTS', page, name) == 1 then return name end
  return team .. string.rep(OTHER, 4)
end

for _, change in ipairs(request.changes) do
  local id = digits(change.id)
  local page, base, numbers = prefix .. 'page:' .. id, prefix .. 'base:' .. id, prefix .. 'numbers:' .. id
  local is_new = change.number > (tonumber(redis.call('HGET', numbers, request.gateway)) or 0)
  -- First, so that a script which fails half-way adds nothing twice.
  if is_new then redis.call('HSET', numbers, request.gateway, digits(change.number)) end
  enter_epoch(page, base, numbers)
  for _, row in ipairs(change.at_least) do restore(page, base, row[1], row[2]) end
  for _, row in ipairs(is_new and change.add or {}) do add(page, name_with_room(page, row[1]), row[2]) end
  local days = math.floor(change.id / PARTS) % 2 == 0 and SPEND_DAYS or MINUTE_DAYS
  local age = math.max(math.floor(now / DAY) - math.floor(change.id / PARTS / 2), 0)
  for _, key in ipairs({ page, base, numbers }) do redis.call('PEXPIRE', key, digits(math.max(days + 1 - age, 1) * DAY)) end
  redis.call('ZADD', pages, id, id)
  note_change('page:' .. id)
end
local too_old = (math.floor(now / DAY) - SPEND_DAYS - 1) * 2 * PARTS
for _, id in ipairs(#request.changes > 0 and redis.call('ZRANGEBYSCORE', pages, 0, too_old, 'LIMIT', 0, 256) or {}) do
  redis.call('ZREM', pages, id)
  redis.call('ZREM', changes, 'page:' .. id)
end

for name, text in pairs(request.known_incidents) do
  if redis.call('HSETNX', incidents, name, text) == 1 then note_change('incident:' .. name) end
end
for name, text in pairs(request.incidents) do
  if redis.call('HGET', incidents, name) ~= text then
    redis.call('HSET', incidents, name, text)
    note_change('incident:' .. name)
  end
end
if (next(request.incidents) or next(request.known_incidents)) and redis.call('HLEN', incidents) > most_incidents then
  local names = redis.call('HKEYS', incidents)
  table.sort(names)
  for at = 1, #names - most_incidents do
    redis.call('HDEL', incidents, names[at])
    redis.call('ZREM', changes, 'incident:' .. names[at])
  end
end

local function read_incident(name)
  local text = redis.call('HGET', incidents, name)
  if text then table.insert(answer.incidents, cjson.encode(name) .. ':' .. cjson.encode(text)) end
end

local function read_page(id)
  local fields, rows = redis.call('HGETALL', prefix .. 'page:' .. id), {}
  for at = 1, #fields, 2 do
    if not figures_in(fields[at + 1]) then return table.insert(answer.damaged, id) end
    table.insert(rows, '[' .. cjson.encode(fields[at]) .. ',' .. fields[at + 1] .. ']')
  end
  if #rows == 0 then return end
  local confirmed = tonumber(redis.call('HGET', prefix .. 'numbers:' .. id, request.gateway)) or 0
  local text = string.format('{"id":%s,"confirmed":%.0f,"rows":[%s]}', id, confirmed, table.concat(rows, ','))
  table.insert(answer.pages, text)
  answer.bytes = answer.bytes + #text
end

-- A gateway reads every page in order, and then what has changed since it began.
if cursor.version == 0 then
  cursor.version = version
  for _, name in ipairs(redis.call('HKEYS', incidents)) do read_incident(name) end
end
if not cursor.has_read_all then
  local ids = redis.call('ZRANGEBYSCORE', pages, digits(cursor.next_page), '+inf', 'LIMIT', 0, PAGES_READ)
  cursor.has_read_all = #ids < PAGES_READ
  for _, id in ipairs(ids) do
    if answer.bytes > MOST_BYTES then
      cursor.has_read_all = false
      break
    end
    read_page(id)
    cursor.next_page = id + 1
  end
  answer.has_more = not cursor.has_read_all
elseif cursor.version < version then
  local after = '(' .. digits(cursor.version)
  local changed = redis.call('ZRANGEBYSCORE', changes, after, '+inf', 'WITHSCORES', 'LIMIT', 0, CHANGES_READ)
  answer.has_more = #changed / 2 > FAR_BEHIND
  for at = 1, #changed, 2 do
    if answer.bytes > MOST_BYTES then break end
    local kind, name = string.match(changed[at], '^(%a+):(.*)$')
    if kind == 'page' then read_page(name) elseif kind == 'incident' then read_incident(name) end
    cursor.version = tonumber(changed[at + 1])
  end
end
return result(true)
