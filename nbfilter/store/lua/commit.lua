-- Apply one draft to the ledger and append it to the change stream, if nothing was committed since it was read.
-- KEYS: meta, changes, votes, bags, spent, then the ageing queues.
-- ARGV: the nine values named below, then six for each change.
local meta, changes, votes, bags, spent = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local expected, head, offset, payload, usage, tokens, reporter, cost, day_end = unpack(ARGV, 1, 9)

if redis.call('HGET', meta, 'head') ~= expected then return 0 end

-- A script that fails is not rolled back, so whatever can fail must fail before the first write.
for i = 3, #KEYS do redis.call(i <= 5 and 'HLEN' or 'ZCARD', KEYS[i]) end
if redis.acl_check_cmd then
  for _, command in ipairs({ 'HSET', 'HDEL', 'HINCRBY', 'EXPIREAT', 'ZADD', 'ZREM' }) do
    if not redis.acl_check_cmd(command, votes, '0', '0') then
      return redis.error_reply('NOPERM this user may not run ' .. command)
    end
  end
end

-- Out of memory, Redis refuses a script's first write and no later one.
redis.call('XADD', changes, offset .. '-0', 'after', expected, 'head', head, 'changes', payload)
redis.call('HSET', meta, 'head', head, 'usage', usage, 'tokens', tokens)
if cost ~= '0' then
  redis.call('HINCRBY', spent, reporter, cost)
  redis.call('EXPIREAT', spent, day_end)
end
for i = 10, #ARGV, 6 do
  local identity, new_votes, bag, old_queue, new_queue, order = unpack(ARGV, i, i + 5)
  if old_queue ~= '0' then redis.call('ZREM', KEYS[5 + old_queue], identity) end
  if new_queue == '0' then
    redis.call('HDEL', votes, identity)
    redis.call('HDEL', bags, identity)
  else
    redis.call('HSET', votes, identity, new_votes)
    redis.call('HSET', bags, identity, bag)
    redis.call('ZADD', KEYS[5 + new_queue], order, identity)
  end
end
return 1
