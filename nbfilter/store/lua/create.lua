-- Start a model where there is none. A ledger without its key is damage, not an empty model.
-- KEYS: meta, votes.  ARGV: field, value, ...
if redis.call('EXISTS', KEYS[1]) == 0 then
  if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
  redis.call('HSET', KEYS[1], unpack(ARGV))
end
return 1
