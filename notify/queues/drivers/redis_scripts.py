"""Most of these scripts use one partition's keys. Those share a hash tag, so a cluster spreads partitions over nodes.

KEYS[1]  <prefix>:{<partition>}:waiting  sorted set: dedup id by due time; 0 for one whose lease has lapsed
KEYS[2]  <prefix>:{<partition>}:leases   sorted set: dedup id by the end of its lease, on the server's clock
KEYS[3]  <prefix>:{<partition>}:bodies   hash: the message by dedup id
KEYS[4]  <prefix>:{<partition>}:lapsed   when a worker first saw a lapsed lease

<prefix>:lines  set: the partitions that have been pushed to since they were last found empty
<prefix>:idle   sorted set: those that were found empty, by when. Workers go on looking at them for a while
<prefix>:bell   the channel that wakes workers. A message names the partition; one from release 0.1 is empty
"""

KEYS = ("waiting", "leases", "bodies", "lapsed")
MOST_AT_ONCE = 1000
"""Lua's `unpack` takes only so many."""

_NOW = "local time = redis.call('TIME') local now = time[1] + time[2] / 1e6"

# A full server refuses a script whose first write could use memory, and it must be possible to drain one.
_EVEN_IF_FULL = "redis.call('ZREM', KEYS[2], '')"

# ARGV: the channel and the partition, then dedup id, due time and body for each.
PUSH = """
local was_empty = redis.call('EXISTS', KEYS[1]) == 0
local entries = {}
for i = 3, #ARGV, 3 do
  if redis.call('HSETNX', KEYS[3], ARGV[i], ARGV[i + 2]) == 1 then
    entries[#entries + 1] = ARGV[i + 1]
    entries[#entries + 1] = ARGV[i]
  end
end
if #entries > 0 then redis.call('ZADD', KEYS[1], unpack(entries)) end
-- An account may have no right to the channel, and a push that is stored must not pass for failed.
if was_empty then redis.pcall('PUBLISH', ARGV[1], ARGV[2]) end
"""

# ARGV: the limit and the lease. Returns three strings, since parsing a long array would cost more than the claim:
# the dedup ids and the bodies, one a line, and a digit for each that says whether it is redelivered.
CLAIM = f"""{_NOW} {_EVEN_IF_FULL}
local lease = tonumber(ARGV[2])
local seen = tonumber(redis.call('GET', KEYS[4]))
if not seen then
  if redis.call('ZCOUNT', KEYS[2], 0, now) > 0 then redis.call('SET', KEYS[4], now) end
elseif now - seen > lease / 2 then
  -- After an outage every lease has lapsed, and living owners have had this long to renew.
  local lapsed = redis.call('ZRANGEBYSCORE', KEYS[2], 0, seen, 'LIMIT', 0, {MOST_AT_ONCE})
  for _, id in ipairs(lapsed) do
    redis.call('ZADD', KEYS[1], 0, id)
    redis.call('ZREM', KEYS[2], id)
  end
  if #lapsed < {MOST_AT_ONCE} then redis.call('DEL', KEYS[4]) end
end
local popped = redis.call('ZPOPMIN', KEYS[1], ARGV[1])
if #popped == 0 then return {{}} end
local ids, leases, again, ends = {{}}, {{}}, {{}}, tostring(now + lease)
for i = 1, #popped, 2 do
  ids[#ids + 1] = popped[i]
  again[#again + 1] = tonumber(popped[i + 1]) == 0 and '1' or '0'
  leases[i], leases[i + 1] = ends, popped[i]
end
redis.call('ZADD', KEYS[2], unpack(leases))
local bodies = redis.call('HMGET', KEYS[3], unpack(ids))
for i = 1, #ids do bodies[i] = bodies[i] or '' end
return {{table.concat(ids, '\\n'), table.concat(bodies, '\\n'), table.concat(again)}}
"""

# ARGV: the lease, then the dedup ids. Returns those that are still leased.
RENEW = f"""{_NOW} {_EVEN_IF_FULL}
local kept = {{}}
for i = 2, #ARGV do
  if redis.call('ZSCORE', KEYS[2], ARGV[i]) then
    redis.call('ZADD', KEYS[2], now + ARGV[1], ARGV[i])
    kept[#kept + 1] = ARGV[i]
  end
end
return kept
"""

ACKNOWLEDGE = """
redis.call('ZREM', KEYS[1], unpack(ARGV))
redis.call('ZREM', KEYS[2], unpack(ARGV))
redis.call('HDEL', KEYS[3], unpack(ARGV))
"""

# Returns how many wait, are leased and have lapsed, and the first due time.
SURVEY = f"""{_NOW}
local first = redis.call('ZRANGEBYSCORE', KEYS[1], '(0', '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
return {{redis.call('ZCARD', KEYS[1]), redis.call('ZCARD', KEYS[2]), redis.call('ZCOUNT', KEYS[2], 0, now), first[2]}}
"""

# These two are on <prefix>:idle. ARGV: the partitions.
NOTE_IDLE = f"""{_NOW}
for i = 1, #ARGV do redis.call('ZADD', KEYS[1], now, ARGV[i]) end
"""

# ARGV: for how long they must have been there, then the partitions.
FORGET_IDLE = f"""{_NOW}
for i = 2, #ARGV do
  local since = redis.call('ZSCORE', KEYS[1], ARGV[i])
  if since and now - since >= tonumber(ARGV[1]) then redis.call('ZREM', KEYS[1], ARGV[i]) end
end
"""

# ARGV: 1 for those that wait or 2 for the leased, and the limit.
PEEK = """
local ids = redis.call('ZRANGE', KEYS[tonumber(ARGV[1])], 0, ARGV[2] - 1)
return #ids > 0 and redis.call('HMGET', KEYS[3], unpack(ids)) or {}
"""
