-- Replace the whole model by one staged beside it.
-- KEYS: pairs of a live key and its staged key; the first three are meta, votes and bags.
-- ARGV: "1" if a ledger may be overwritten, the number of staged keys, the number of entries.
if ARGV[1] ~= '1' and redis.call('EXISTS', KEYS[3]) == 1 then return 'occupied' end
local staged = 0
for i = 2, #KEYS, 2 do staged = staged + redis.call('EXISTS', KEYS[i]) end
local entries = tonumber(ARGV[3])
if staged ~= tonumber(ARGV[2]) or redis.call('HLEN', KEYS[4]) ~= entries or redis.call('HLEN', KEYS[6]) ~= entries then
  return 'incomplete'
end

for i = 1, #KEYS, 2 do
  redis.call('UNLINK', KEYS[i])
  if redis.call('EXISTS', KEYS[i + 1]) == 1 then
    redis.call('RENAME', KEYS[i + 1], KEYS[i])
    redis.call('PERSIST', KEYS[i])
  end
end
return 'done'
