-- Add and erase records of scanned mail, then drop those that are too old or do not fit their share.
-- KEYS: times, summaries, bags, size.
-- ARGV: share in bytes, oldest time kept, then id, time, summary and bag for each; an empty summary erases.
local times, summaries, bags, size = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local used = tonumber(redis.call('GET', size) or 0)

local function cost(bytes) -- with the allocator's rounding at its worst, and the three keys' own entries
  return math.ceil(bytes * 1.25) + 350
end

local function drop(id)
  if redis.call('ZREM', times, id) == 0 then return end
  used = used - cost(redis.call('HSTRLEN', summaries, id) + redis.call('HSTRLEN', bags, id))
  redis.call('HDEL', summaries, id)
  redis.call('HDEL', bags, id)
end

for i = 3, #ARGV, 4 do
  local id, time, summary, bag = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  if summary == '' then
    drop(id)
  elseif redis.call('ZADD', times, time, id) == 1 then -- 0: a retry
    redis.call('HSET', summaries, id, summary)
    redis.call('HSET', bags, id, bag)
    used = used + cost(#summary + #bag)
  end
end

local share, oldest_kept = tonumber(ARGV[1]), tonumber(ARGV[2])
for _ = 1, 5000 do -- bounded, because Redis does nothing else meanwhile
  local oldest = redis.call('ZRANGE', times, 0, 0, 'WITHSCORES')
  if not oldest[1] then used = 0 break end
  if used <= share and tonumber(oldest[2]) >= oldest_kept then break end
  drop(oldest[1])
end
redis.call('SET', size, string.format('%d', used))
return 1
