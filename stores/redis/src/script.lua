-- The rules of store/rules.rs, for a batch of operations. docs/stores/redis.md has the stored format.
--
-- KEYS: one key for each operation; then, if any of them needs these, the tombstones and the mark.
-- ARGV: the start of the wake channels' names; then each operation's name, ticket id, ttl in
-- milliseconds and detail. Operations that enter come last.
--
-- Times are microseconds. They have too many digits for `..`, so they go through `format`.

local call, pcall_redis = redis.call, redis.pcall
local format, match, tonumber, min, max = string.format, string.match, tonumber, math.min, math.max
local KEYS, ARGV = KEYS, ARGV

-- A reply is a token, one of these, a list that starts with one of these, or the text of an error.
local GONE, REVOKED, FOREIGN, BLOCKED, CONFLICT, HOLDERS = 0, -1, -2, -3, -4, -5
local WAITING_TTL, TOMBSTONE_MS, NEVER = 3000000, 60000, 2 ^ 53

local operations = (#ARGV - 1) / 4
local TOMBSTONES, MARK = KEYS[operations + 1], KEYS[operations + 2]
local now, mark

-- Once for the whole batch, and not at all for plain releases.
local function read_clock()
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end

local function raise_mark(least, step)
  mark = mark or tonumber(call('GET', MARK) or 0) or error('the token mark is not a number', 0)
  mark = max(least, mark + step)
  return mark
end

-- A queue is read in parts and written at the end, so that a record that makes no sense stays as it
-- is. Its tickets have places, and those before `head` are the front: they may hold the key together.
local function load_queue_rules()
  local function ends(ticket)
    return max(ticket.expires, ticket.held_until)
  end

  local function decode(id, text)
    local expires, place, token, since, held_until, revoked, mode, owner =
      match(text, '^(%d+) (%d+) (%d+) (%d+) (%d+) ([01]) (%w+) (.*)$')
    if not expires then error(FOREIGN, 0) end
    return {
      id = id, expires = expires + 0, place = place + 0, token = token + 0, since = since + 0,
      held_until = held_until + 0, revoked = revoked == '1', mode = mode, owner = owner,
    }
  end

  local function watch_ends(q, ticket)
    q.due, q.ends = min(q.due, ends(ticket)), max(q.ends, ends(ticket))
  end

  local function put(q, t)
    watch_ends(q, t)
    q.writes[#q.writes + 1] = t.id
    q.writes[#q.writes + 1] = format('%d %d %d %d %d %d %s ', t.expires, t.place, t.token, t.since,
      t.held_until, t.revoked and 1 or 0, t.mode) .. t.owner
  end

  local function count(q, ticket, step)
    q.size = q.size + step
    if ticket.place < q.head then q.front, q.mode = q.front + step, ticket.mode end
    local permits = tonumber(ticket.mode)
    if permits then q.permits, q.with_permits = permits, q.with_permits + step end
  end

  local function drop(q, ticket)
    q.tickets[ticket.id] = false
    q.drops[#q.drops + 1] = ticket.id
    q.drops[#q.drops + 1] = format('#%d', ticket.place)
  end

  -- The one step that reads every ticket: it drops those that have ended and counts the rest.
  local function sweep(q)
    local fields = call('HGETALL', q.key)
    for i = 1, #fields, 2 do
      local id = fields[i]
      if q.tickets[id] == nil and match(id, '^[%x.]+$') then
        q.tickets[id] = decode(id, fields[i + 1])
      end
    end
    q.due, q.ends, q.size, q.front, q.with_permits, q.changed = NEVER, 0, 0, 0, 0, true
    local first_waiting = q.tail
    for _, ticket in pairs(q.tickets) do
      if ticket and ends(ticket) <= now then
        drop(q, ticket)
      elseif ticket then
        count(q, ticket, 1)
        watch_ends(q, ticket)
        if ticket.place >= q.head then first_waiting = min(first_waiting, ticket.place) end
      end
    end
    q.head = first_waiting
  end

  local function fits(q, mode)
    return q.front == 0 or mode == q.mode and (mode == 's' or q.front < (tonumber(mode) or 1))
  end

  -- Moves waiters to the front while there is room.
  local function admit(q)
    local gaps = 0
    while q.head < q.tail do
      local id = call('HGET', q.key, format('#%d', q.head))
      if id and q.tickets[id] == nil then
        q.tickets[id] = decode(id, call('HGET', q.key, id) or '')
      end
      local ticket = id and q.tickets[id]
      if ticket then
        if not fits(q, ticket.mode) then return end
        q.front, q.mode, q.wake[#q.wake + 1] = q.front + 1, ticket.mode, id
      end
      q.head, gaps = q.head + 1, ticket and 0 or gaps + 1
      if gaps == 32 then sweep(q) end
    end
  end

  local function open(key, summary, id, text)
    local due, last, head, tail, size, front, mode, permits, with_permits, watcher = match(
      summary or '0 0 1 1 0 0 x 0 0 -', '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%w+) (%d+) (%d+) (%S+)$')
    if not due then error(FOREIGN, 0) end
    local q = {
      key = key, due = due + 0, ends = last + 0, head = head + 0, tail = tail + 0, size = size + 0,
      front = front + 0, mode = mode, permits = permits + 0, with_permits = with_permits + 0,
      watcher = watcher, tickets = { [id] = text and decode(id, text) },
      writes = {}, drops = {}, wake = {},
    }
    if q.due <= now then
      sweep(q)
      admit(q)
    end
    return q
  end

  -- Lua's stack limits the arguments of one call.
  local function in_parts(command, key, list)
    for i = 1, #list, 1000 do call(command, key, unpack(list, i, min(i + 999, #list))) end
  end

  local function save(q)
    if q.size == 0 then
      call('DEL', q.key)
    elseif q.changed or #q.writes > 0 then
      -- A server that is out of memory lets a script go on once it has written, so HSET comes last.
      call('PEXPIRE', q.key, format('%d', math.ceil((q.ends - now) / 1000)))
      in_parts('HDEL', q.key, q.drops)
      q.writes[#q.writes + 1] = 'queue'
      q.writes[#q.writes + 1] = format('%d %d %d %d %d %d %s %d %d %s', q.due, q.ends, q.head, q.tail,
        q.size, q.front, q.mode, q.permits, q.with_permits, q.watcher)
      in_parts('HSET', q.key, q.writes)
    end
    if q.size == 0 and q.watcher ~= '-' then q.wake[1] = q.watcher end
    for _, woken in ipairs(q.wake) do
      -- A user without channels may not publish, and its waiters poll.
      pcall_redis('PUBLISH', ARGV[1] .. string.sub(woken, 1, 16), woken)
    end
  end

  local function renew(q, ticket, ttl, name, detail)
    if not ticket or ticket.token == 0 or ticket.expires <= now then return GONE end
    if ticket.revoked then return REVOKED end
    ticket.expires = max(ticket.expires, now + ttl)
    local granted = ticket.token
    if name == 'bind' then
      ticket.held_until = ticket.since + detail
    elseif name == 'settle' then
      ticket.token = tonumber(detail)
      raise_mark(ticket.token, 0)
    end
    put(q, ticket)
    return max(granted, ticket.token)
  end

  local function enter(q, ticket, ttl, name, detail, id)
    if not ticket then
      local mode, owner = match(detail, '^(%w+) (.*)$')
      if q.with_permits > 0 and (tonumber(mode) or q.permits) ~= q.permits then
        return { CONFLICT, q.permits }
      end
      if q.head == q.tail and fits(q, mode) then
        q.head = q.head + 1
      elseif name == 'enter' then
        q.writes = { format('#%d', q.tail), id }
      else
        if name == 'watch' then q.watcher, q.changed = id, true end
        return { BLOCKED, q.size - q.front + 1, q.due - now }
      end
      ticket = {
        id = id, expires = 0, place = q.tail, token = 0, since = 0, held_until = 0, mode = mode,
        owner = owner,
      }
      q.tail = q.tail + 1
      count(q, ticket, 1)
    end
    if ticket.place >= q.head then
      local waiting_ttl = min(ttl, WAITING_TTL)
      if ticket.expires < now + waiting_ttl - math.floor(waiting_ttl / 6) then
        ticket.expires = now + waiting_ttl
        put(q, ticket)
      end
      return { BLOCKED, min(ticket.place - q.head + 1, q.size - q.front), q.due - now }
    end
    if ticket.token == 0 then
      ticket.token, ticket.since, ticket.expires = raise_mark(now, 1), now, now + ttl
    end
    return renew(q, ticket, ttl)
  end

  local function leave(q, ticket, _, name)
    if not ticket then return GONE end
    if name == 'leave' and ticket.held_until > now then
      ticket.expires = 0
      put(q, ticket)
      sweep(q)
    else
      count(q, ticket, -1)
      drop(q, ticket)
      -- If only waiters remain, other libraries need not sit out the ttl of a holder that has left.
      if q.front == 0 then q.ends = max(q.due, min(q.ends, now + WAITING_TTL)) end
      q.changed = true
    end
    admit(q)
    return GONE
  end

  local function revoke(q, _, _, name)
    local reply = GONE
    sweep(q)
    for _, ticket in pairs(q.tickets) do
      if ticket and ticket.token > 0 then
        reply, ticket.revoked, ticket.held_until = REVOKED, true, 0
        if name == 'force' then ticket.expires = 0 end
        if ticket.expires > now then put(q, ticket) end
      end
    end
    sweep(q)
    admit(q)
    return reply
  end

  local function describe(q)
    local holders = {}
    if not q.changed then sweep(q) end
    for id, t in pairs(q.tickets) do
      if t and t.token > 0 then
        holders[#holders + 1] = { id, t.mode, t.owner, t.token, max(now - t.since, 0), ends(t) - now }
      end
    end
    return { HOLDERS, q.size - #holders, holders }
  end

  local rules = {
    enter = enter, try = enter, watch = enter, renew = renew, bind = renew, settle = renew,
    leave = leave, withdraw = leave, revoke = revoke, force = revoke,
  }
  return function(key, summary, text, name, id, ttl, detail)
    local q = open(key, summary, id, text)
    if name == 'describe' then return describe(q) end
    local reply = rules[name](q, q.tickets[id], ttl * 1000, name, detail, id)
    save(q)
    return reply
  end
end

-- What follows serves a key with a single ticket, which needs none of the above.

local queue_rules, all_free, entered, now_text

local function take_free(key, id, ttl, detail)
  now_text = now_text or format('%d', now)
  local token = raise_mark(now, 1)
  local text = format('%d 0 %d ', now + ttl * 1000, token) .. now_text .. ' 0 0 ' .. detail
  call('HSET', key, 'lock-format', '1', id, text)
  call('PEXPIRE', key, ttl)
  return token
end

local function bury(id)
  if not now then read_clock() end
  call('ZREMRANGEBYSCORE', TOMBSTONES, '-inf', now)
  call('ZADD', TOMBSTONES, now + TOMBSTONE_MS * 1000, id)
  call('PEXPIRE', TOMBSTONES, TOMBSTONE_MS)
end

local function apply(index, key, name, id, ttl, detail)
  local enters = name == 'enter' or name == 'try' or name == 'watch'
  if enters then
    if not now then read_clock() end
    if not entered then
      -- One call shows, as a rule, that every key to enter is free and that there are no tombstones.
      all_free, entered = call('EXISTS', unpack(KEYS, index, operations + 1)) == 0, {}
    end
    if not all_free then
      if tonumber(call('ZSCORE', TOMBSTONES, id) or 0) > now then return GONE end
    elseif not entered[key] then
      entered[key] = true
      return take_free(key, id, ttl, detail)
    end
  end

  local fields = pcall_redis('HMGET', key, 'lock-format', 'queue', id)
  local summary, text = fields[2], fields[3]
  if fields[1] ~= '1' then
    if fields.err and not match(fields.err, 'WRONGTYPE') then error(fields.err, 0) end
    local time_left = call('PTTL', key)
    if time_left ~= -2 then return { FOREIGN, time_left } end
    return enters and take_free(key, id, ttl, detail) or GONE
  end
  local alone = text and not summary
  if alone and (name == 'leave' or name == 'withdraw') then
    call('DEL', key)
    return GONE
  end
  if not now then read_clock() end
  if alone and name == 'renew' then
    local expires, rest, token = match(text, '^(%d+)( 0 (%d+) .*)$')
    if expires and tonumber(expires) > now and expires - now <= ttl * 1000 then
      call('PEXPIRE', key, ttl)
      call('HSET', key, id, format('%d', now + ttl * 1000) .. rest)
      return tonumber(token)
    end
  end
  queue_rules = queue_rules or load_queue_rules()
  return queue_rules(key, summary, text, name, id, ttl, detail)
end

local replies = {}
for index = 1, operations do
  local at = index * 4
  local id, detail = ARGV[at - 1], ARGV[at + 1]
  -- One key's trouble must not fail the others.
  local ok, reply = pcall(apply, index, KEYS[index], ARGV[at - 2], id, ARGV[at], detail)
  if ok and detail == 'bury' then
    local buried, failure = pcall(bury, id)
    if not buried then ok, reply = false, failure end
  end
  if not ok then
    reply = reply == FOREIGN and { FOREIGN, -1 } or type(reply) == 'table' and reply.err or tostring(reply)
  end
  replies[index] = reply
end
if mark then call('SET', MARK, format('%d', mark)) end
return replies
