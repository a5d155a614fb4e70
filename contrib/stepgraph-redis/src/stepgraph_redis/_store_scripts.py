"""The store's Lua scripts. The first argument of each is the prefix of these keys:

    item:<address>   a hash: the value, its vectors, its times and its lifetime
    below:<path>     the addresses at or below a namespace, scored by when they were last put
    due              the addresses of items that expire, scored by when
    paths, counts    the namespaces that hold items, in order, and how many each holds

A path is a namespace with a period after each label. An address is a path, the byte 0xFF and a key. Times are
microseconds on the server's clock, so that the clocks of its clients need not agree.
"""

_SHARED = r"""
local prefix, time = ARGV[1], redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local function whole(number) return string.format('%.0f', number) end

-- An address's path, and the `below` keys of that namespace and those around it.
local function places(address)
    local path = string.sub(address, 1, string.find(address, '\255', 1, true) - 1)
    local lists = {prefix .. 'below:'}
    for stop in string.gmatch(path, '()%.') do lists[#lists + 1] = lists[1] .. string.sub(path, 1, stop) end
    return path, lists
end

local function remove(address)
    redis.call('ZREM', prefix .. 'due', address)
    local path, lists = places(address)
    if redis.call('ZSCORE', lists[1], address) then
        redis.call('UNLINK', prefix .. 'item:' .. address)
        for _, list in ipairs(lists) do redis.call('ZREM', list, address) end
        if redis.call('HINCRBY', prefix .. 'counts', path, -1) == 0 then
            redis.call('HDEL', prefix .. 'counts', path)
            redis.call('ZREM', prefix .. 'paths', path)
        end
    end
end

-- Every script first removes what has expired, so it never meets such an item. It removes a page at most, to let
-- other clients in. If that may not be all, it returns only their number, and is called again.
local expired = redis.call('ZRANGEBYSCORE', prefix .. 'due', '-inf', whole(now), 'LIMIT', 0, 500)
for _, address in ipairs(expired) do remove(address) end
if #expired == 500 then return {#expired} end
"""


def _script(body: str) -> str:
    """A script that returns how many expired items it removed, and then the body's result."""
    return f"{_SHARED}local function body()\n{body}\nend\nreturn {{#expired, body() or {{}}}}"


SWEEP = _script("")

PUT = _script("""
local latest = redis.call('ZRANGE', prefix .. 'below:', -1, -1, 'WITHSCORES')[2]
local stamp = math.max(now, (latest or 0) + 1)  -- no two items have one score, so pages have a fixed order
for at = 2, #ARGV, 4 do
    local address, value, vectors, life = unpack(ARGV, at, at + 3)
    if value == '' then
        remove(address)
    else
        local item, path, lists = prefix .. 'item:' .. address, places(address)
        redis.call('HSET', item, 'value', value, 'vectors', vectors, 'updated', whole(stamp), 'life', life)
        redis.call('HSETNX', item, 'created', whole(stamp))
        if not redis.call('ZSCORE', lists[1], address) then
            redis.call('HINCRBY', prefix .. 'counts', path, 1)
            redis.call('ZADD', prefix .. 'paths', 0, path)
        end
        for _, list in ipairs(lists) do redis.call('ZADD', list, whole(stamp), address) end
        if life == '' then redis.call('ZREM', prefix .. 'due', address)
        else redis.call('ZADD', prefix .. 'due', whole(now + life), address) end
        stamp = stamp + 1
    end
end
""")
"""Takes an address, a value, its vectors and its lifetime for each item. An empty value deletes it."""

GET = _script("""
local rows = {}
for at = 3, #ARGV do
    rows[at - 2] = redis.call('HMGET', prefix .. 'item:' .. ARGV[at], 'value', 'created', 'updated', ARGV[2])
end
return rows
""")
"""Takes the name of one more field to read, and addresses."""

RENEW = _script("""
for at = 2, #ARGV do
    local life = tonumber(redis.call('HGET', prefix .. 'item:' .. ARGV[at], 'life') or '')
    if life then redis.pcall('ZADD', prefix .. 'due', whole(now + life), ARGV[at]) end  -- a full server still reads
end
""")
"""Takes addresses."""

NEWEST = _script("return redis.call('ZREVRANGE', prefix .. 'below:' .. ARGV[2], ARGV[3], ARGV[4])")
"""Takes a path, and the first and last place to give the addresses of."""

PATHS = _script(r"""
return redis.call('ZRANGEBYLEX', prefix .. 'paths', '[' .. ARGV[2], '(' .. ARGV[2] .. '\255')
""")
"""Takes the path that those wanted start with."""
