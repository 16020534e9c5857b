-- The rules of lock-store's rules.rs and epoch.rs. This is the body of `load_rules` in script.lua, which
-- serves a key with a single ticket without them.

-- luacheck: read globals call pcall_redis spread
local now, EPOCH, SERVER, TOMBSTONES, is_open, own_identity, raise_mark, note_expiry = ...
local format, match, tonumber, min, max = string.format, string.match, tonumber, math.min, math.max

local GONE, REVOKED, FOREIGN, BLOCKED, HOLDERS, RECOVERING, LEFT = 0, -1, -2, -3, -5, -6, -7
local WAITING_TTL, TOMBSTONE_MS, NEVER = 3000000, 60000, 2 ^ 53
local STAND_IN, NEWCOMER, REMEMBERS, RESTORES = '0', 0, 1, 2

-- Brings the epoch up to date, and returns the start and the end of its grace if that is on. Scores are
-- negative, which keeps them apart from the times in `note_expiry`.
local function visit_epoch(witness)
  if is_open then return end
  local state = call('ZSCORE', EPOCH, SERVER)
  local HEARTBEAT, FIRST_GRACE, GRACE = 1000000, 2000000, 5000000
  local since, ends = -(call('ZSCORE', EPOCH, 'since') or 0), -(call('ZSCORE', EPOCH, 'until') or 0)
  local is_on = now < ends and ends - now <= 2 * GRACE
  -- A server that is out of memory lets a script go on once it has written.
  call('ZREMRANGEBYSCORE', EPOCH, (state or is_on) and 0 or -2, now)
  if not state then
    since, ends = now, now + (since > 0 and GRACE or FIRST_GRACE)
    call('ZADD', EPOCH, -1, SERVER, -1, own_identity(), -since, 'since')
    call('ZADD', EPOCH, 'NX', -now, 'first')
  elseif not is_on then
    is_open = call('ZADD', EPOCH, -2, SERVER)
    return
  end
  local is_ending = ends - now < HEARTBEAT
  if witness >= REMEMBERS then ends = max(ends, since + GRACE) end
  if witness == RESTORES and is_ending then ends = max(ends, now + FIRST_GRACE) end
  call('ZADD', EPOCH, -ends, 'until')
  return { since = since, ends = ends }
end

local function recovering(grace, is_taken)
  if not grace then return { RECOVERING, 0, 0, is_taken and 1 or 0, 0, 0 } end
  local first = -(call('ZSCORE', EPOCH, 'first') or 0)
  return { RECOVERING, max(now - grace.since, 0), grace.ends - now, is_taken and 1 or 0, grace.since, first }
end

-- In a cluster each slot has an epoch, and so has each master. A slot needs no more grace than its master,
-- unless the master has known it with another epoch, which was then evicted.
local function vouch(slot, witness, first)
  local grace = visit_epoch(witness + 0)
  if slot == '' then return recovering(grace) end
  call('ZADD', EPOCH, 'NX', -first, 'slot ' .. slot)
  return recovering(grace, -call('ZSCORE', EPOCH, 'slot ' .. slot) ~= first + 0)
end

local function shorten(since, millis)
  local grace = visit_epoch(NEWCOMER)
  if grace and grace.since == since + 0 then call('ZADD', EPOCH, -min(grace.ends, now + millis * 1000), 'until') end
  return GONE
end

local function bury(id)
  call('ZREMRANGEBYSCORE', TOMBSTONES, '-inf', now)
  call('ZADD', TOMBSTONES, now + TOMBSTONE_MS * 1000, id)
  call('PEXPIRE', TOMBSTONES, TOMBSTONE_MS)
end

-- For a key in which every field that was written is new. On Kvrocks a key can expire while a script runs,
-- and the write has then made a hash that would count as another library's lock for ever.
local function mend(key, ttl)
  if call('PTTL', key) ~= -1 then return end
  call('HSET', key, 'lock-format', '1')
  call('PEXPIRE', key, ttl)
end

-- A queue is read in parts and written at the end, so that a record that makes no sense stays as it
-- is. Its tickets have places, and those before `head` are the front: they may hold the key together.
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

local function seat(q, place, id)
  q.places[place] = id
  q.writes[#q.writes + 1] = format('#%d', place)
  q.writes[#q.writes + 1] = id
end

local function count(q, ticket, step)
  q.size = q.size + step
  if ticket.place < q.head then
    if ticket.id ~= STAND_IN or q.front == 0 then q.mode = ticket.mode end
    q.front = q.front + step
  end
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

local function room_of(mode)
  return mode == 's' and NEVER or tonumber(mode) or 1
end

local function are_alike(one, other)
  return one == other or tonumber(one) and tonumber(other)
end

local function fits(q, mode)
  if q.tickets[STAND_IN] then return false end
  return q.front == 0 or are_alike(mode, q.mode) and q.front < room_of(mode)
end

-- Moves waiters to the front while there is room.
local function admit(q)
  local gaps = 0
  while q.head < q.tail do
    local id = q.places[q.head] or call('HGET', q.key, format('#%d', q.head))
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

local function open(key, fields, id)
  local summary, text, stand_in = fields[2], fields[3], fields[4]
  local due, last, head, tail, size, front, mode, permits, with_permits, watcher = match(
    summary or '0 0 1 1 0 0 x 0 0 -', '^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%w+) (%d+) (%d+) (%S+)$')
  if not due then error(FOREIGN, 0) end
  local q = {
    key = key, due = due + 0, ends = last + 0, head = head + 0, tail = tail + 0, size = size + 0,
    front = front + 0, mode = mode, permits = permits + 0, with_permits = with_permits + 0,
    watcher = watcher, tickets = { [id] = text and decode(id, text) },
    writes = {}, drops = {}, places = {}, wake = {}, is_new = not fields[1],
  }
  q.tickets[STAND_IN] = stand_in and decode(STAND_IN, stand_in)
  if q.due <= now then
    sweep(q)
    admit(q)
  end
  return q
end

-- Lua's stack limits the arguments of one call. Returns the sum of the replies.
local function in_parts(command, key, list)
  local sum = 0
  for i = 1, #list, 1000 do sum = sum + call(command, key, spread(list, i, min(i + 999, #list))) end
  return sum
end

local function save(q)
  if q.size == 0 then
    call('DEL', q.key)
    note_expiry('XX', 0, q.key)
  elseif q.changed or #q.writes > 0 then
    if q.is_new then call('HSET', q.key, 'lock-format', '1') end
    -- A server that is out of memory lets a script go on once it has written, so HSET comes last.
    local ttl = format('%d', math.ceil((q.ends - now) / 1000))
    call('PEXPIRE', q.key, ttl)
    in_parts('HDEL', q.key, q.drops)
    q.writes[#q.writes + 1] = 'queue'
    q.writes[#q.writes + 1] = format('%d %d %d %d %d %d %s %d %d %s', q.due, q.ends, q.head, q.tail,
      q.size, q.front, q.mode, q.permits, q.with_permits, q.watcher)
    if 2 * in_parts('HSET', q.key, q.writes) == #q.writes then mend(q.key, ttl) end
    -- Only a holder puts the time off, because one that notes nothing would not take it back.
    if q.is_renewed then
      note_expiry(q.ends, q.key)
    else
      note_expiry('XX', 'LT', q.is_unheld and 0 or q.ends, q.key)
    end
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
  q.is_renewed = true
  return max(granted, ticket.token)
end

-- A stand-in does not count as a holder, or each would be the ground for a longer one.
local function blocked(q, ahead)
  return { BLOCKED, ahead, q.due - now, q.tickets[STAND_IN] and 0 or q.ends - now }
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
    if q.front == 0 then q.ends, q.is_unheld = max(q.due, min(q.ends, now + WAITING_TTL)), true end
    q.changed = true
  end
  admit(q)
  return LEFT
end

local function enter(q, ticket, ttl, name, detail, id)
  if not ticket then
    local mode, owner = match(detail, '^(%w+) (.*)$')
    local is_turn = q.head == q.tail and fits(q, mode)
    if name ~= 'enter' and (q.grace or not is_turn) then
      if name == 'watch' and not is_turn then q.watcher, q.changed = id, true end
      return blocked(q, is_turn and 0 or q.size - q.front + 1)
    elseif is_turn then
      q.head = q.head + 1
    else
      seat(q, q.tail, id)
    end
    ticket = {
      id = id, expires = 0, place = q.tail, token = 0, since = 0, held_until = 0, mode = mode,
      owner = owner,
    }
    q.tail = q.tail + 1
    count(q, ticket, 1)
  end
  if ticket.place >= q.head or q.grace and ticket.token == 0 then
    local waiting_ttl = min(ttl, WAITING_TTL)
    local reply = blocked(q, max(min(ticket.place - q.head + 1, q.size - q.front), 0))
    if name ~= 'enter' then
      leave(q, ticket)
    elseif ticket.expires < now + waiting_ttl - math.floor(waiting_ttl / 6) then
      ticket.expires = now + waiting_ttl
      put(q, ticket)
      reply = blocked(q, reply[2])
    end
    return reply
  end
  if ticket.token == 0 then
    ticket.token, ticket.since, ticket.expires = raise_mark(now, 1), now, now + ttl
  end
  return renew(q, ticket, ttl)
end

local function is_farewell(id)
  return string.sub(id, -1) == '.'
end

-- Puts a claim among the holders, unless it loses, and lines everyone up anew. Returns whether it did.
local function restore(q, claim)
  sweep(q)
  local stand_in, holders, waiters = q.tickets[STAND_IN], {}, {}
  for _, t in pairs(q.tickets) do
    if t and t ~= stand_in and t.id ~= claim.id then table.insert(t.token > 0 and holders or waiters, t) end
  end
  for _, t in ipairs(holders) do
    if is_farewell(claim.id) and t.token == claim.token and claim ~= q.tickets[claim.id] then return false end
  end
  if claim.id == STAND_IN then stand_in = claim else holders[#holders + 1] = claim end
  local function is_back(t) return t.since >= (q.grace and q.grace.since or 0) end
  local function by_token(a, b) return a.token > b.token or a.token == b.token and a.place < b.place end
  table.sort(holders, by_token)
  table.sort(waiters, function(a, b) return a.place < b.place end)
  local mode = holders[1] and holders[1].mode
  if tonumber(mode or 'x') then
    table.sort(holders, function(a, b)
      if is_back(a) == is_back(b) then return by_token(a, b) end
      return is_back(a)
    end)
  end
  local room, line, back, wins = 1, {}, 0, claim == stand_in
  for _, t in ipairs(holders) do
    if are_alike(t.mode, mode) then room = max(room, room_of(t.mode)) end
  end
  for _, t in ipairs(holders) do
    if are_alike(t.mode, mode) and #line < room then
      line[#line + 1], wins = t, wins or t == claim
      if is_back(t) then back = back + 1 end
    end
  end
  if not wins then return false end
  room = 1
  for _, t in ipairs(line) do room = max(room, room_of(t.mode)) end
  if stand_in and back < room then table.insert(line, 1, stand_in) end
  for _, t in pairs(q.tickets) do
    if t then drop(q, t) end
  end
  q.head = q.tail + #line
  for _, t in ipairs(waiters) do line[#line + 1] = t end
  q.due, q.ends, q.size, q.front, q.with_permits, q.writes = NEVER, 0, 0, 0, 0, {}
  for _, t in ipairs(line) do
    q.tickets[t.id], t.place, q.tail = t, q.tail, q.tail + 1
    count(q, t, 1)
    put(q, t)
    if t.token == 0 then seat(q, t.place, t.id) end
  end
  admit(q)
  return true
end

local function reclaim(q, ticket, ttl, _, detail, id)
  if not q.takes_claims then return renew(q, ticket, ttl) end
  local token, min_hold, mode, owner = match(detail, '^(%d+) (%d+) (%w+) (.*)$')
  local claim = {
    id = id, expires = now + ttl, place = q.tail, token = token + 0, since = now, held_until = now + min_hold,
    revoked = q.tickets[STAND_IN] and q.tickets[STAND_IN].revoked, mode = mode, owner = owner,
  }
  if ticket and ticket.token == claim.token then
    if id ~= STAND_IN then
      ticket.since = now
      if ticket.expires > 0 and not ticket.revoked then
        ticket.expires, ticket.held_until = max(ticket.expires, claim.expires), max(ticket.held_until, claim.held_until)
      end
    end
    if q.tickets[STAND_IN] and ticket.mode ~= 's' then restore(q, ticket) else put(q, ticket) end
  elseif tonumber(call('ZSCORE', TOMBSTONES, id) or 0) <= now then
    -- Readers may be thousands, and need no order.
    if not ticket and not is_farewell(id) and mode == 's' and q.mode == 's' and q.front > 0 then
      q.tickets[id], claim.place = claim, 0
      count(q, claim, 1)
      put(q, claim)
    elseif not restore(q, claim) then
      return renew(q, ticket, ttl)
    end
    if id ~= STAND_IN then raise_mark(claim.token, 0) end
    if not is_farewell(id) then visit_epoch(RESTORES) end
  end
  return renew(q, q.tickets[id], ttl)
end

local function replace(q, ticket, ttl, _, detail, id)
  if q.takes_claims then return recovering(q.grace, true) end
  if ticket or tonumber(call('ZSCORE', TOMBSTONES, id) or 0) > now then return renew(q, ticket, ttl) end
  local old, owner = match(detail, '^(%S+) (.*)$')
  sweep(q)
  ticket = q.tickets[old]
  if not ticket or ticket.token == 0 or ticket.expires <= now then return GONE end
  if ticket.revoked then return REVOKED end
  drop(q, ticket)
  q.tickets[id], ticket.id, ticket.owner, ticket.held_until = ticket, id, owner, 0
  ticket.token, ticket.since, ticket.expires = raise_mark(now, 1), now, now + ttl
  -- The queue may now end sooner.
  sweep(q)
  return renew(q, ticket, ttl)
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

local function describe(q, of_waiters)
  local found = {}
  if not q.changed then sweep(q) end
  for _, t in pairs(q.tickets) do
    if t and (t.token == 0) == of_waiters then found[#found + 1] = t end
  end
  if of_waiters then table.sort(found, function(a, b) return a.place < b.place end) end
  for i, t in ipairs(found) do
    found[i] = { t.id, t.mode, t.owner, t.token, max(now - t.since, 0), ends(t) - now }
  end
  return { HOLDERS, of_waiters and #found or q.size - #found, found }
end

local rules = {
  enter = enter, try = enter, watch = enter, renew = renew, bind = renew, settle = renew,
  reclaim = reclaim, replace = replace, leave = leave, withdraw = leave, revoke = revoke, force = revoke,
}

local function apply(key, fields, grace, evicted, name, id, ttl, detail)
  local q = open(key, fields, id)
  if evicted then
    restore(q, {
      id = STAND_IN, expires = evicted, token = 1, since = now, held_until = 0, mode = 'x',
      owner = '(a forgotten holder)',
    })
  end
  if name == 'describe' then return describe(q, detail == 'waiters') end
  q.grace, q.takes_claims = grace, grace or q.tickets[STAND_IN]
  local reply = rules[name](q, q.tickets[id], ttl * 1000, name, detail, id)
  save(q)
  if type(reply) == 'table' then
    if grace and reply[1] == BLOCKED then return recovering(grace, reply[2] > 0) end
  elseif q.takes_claims and reply ~= REVOKED and (name == 'renew' or rules[name] == leave) then
    return recovering(grace, reply > 0)
  end
  return reply
end

return { visit_epoch = visit_epoch, vouch = vouch, shorten = shorten, bury = bury, mend = mend, apply = apply }
