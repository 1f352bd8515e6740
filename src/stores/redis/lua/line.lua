-- Port of stores/line.ts, and of the tickets and wake-ups of stores/reducer.ts.
-- A line is { blocks, index, own }: its tickets as tickets.lua keeps them, and this worker's with its index, if any.
local WORKER, TURN, COST, CALLS, ASKS_AT, EXPIRES_AT = 1, 2, 3, 4, 5, 6
local Tickets = need("tickets")

local function load(blocks)
  Tickets.dropExpired(blocks)
  local index, own = Tickets.findOwn(blocks)
  return { blocks = blocks, index = index, own = own }
end

local function lengthOf(line) return Tickets.countUpTo(line.blocks, INFINITY) end

-- The index and turn of this worker's ticket, or of the one it would get.
local function placeOf(line)
  if line.own then return line.index, line.own[TURN] end
  return lengthOf(line) + 1, Tickets.lastTurn(line.blocks)
end

local function owedBefore(line, place, turn, limit, skip)
  local count = skip > 0 and Tickets.countUpTo(line.blocks, turn + skip) or place - 1
  local counted = min(count, FRONT_OF_LINE)
  local tickets = Tickets.front(line.blocks, counted)
  local owed, cost, amount = 0
  for index = 1, counted do
    if index ~= place then
      local ticket = tickets[index]
      local rounds, calls = turn + skip - ticket[TURN], ticket[CALLS]
      if skip > 0 or rounds == 0 then rounds = rounds + 1 end
      if ticket[COST] ~= cost then cost, amount = ticket[COST], amountFor(limit, ticket[COST], true) or 0 end
      owed = owed + (rounds < calls and rounds or calls) * amount
    end
  end
  return count > counted and owed * count / counted or owed
end

local function owedAhead(line, limit, skip)
  local place, turn = placeOf(line)
  return owedBefore(line, place, turn, limit, skip)
end

local function leave(line)
  if line.own then Tickets.remove(line.blocks, line.index) end
  line.own = nil
end

-- Puts this worker's ticket at the back of its round.
local function join(line, ticket)
  line.index, line.own = Tickets.countUpTo(line.blocks, ticket[TURN]) + 1, ticket
  Tickets.insert(line.blocks, line.index, ticket)
end

local function serve(line, calls)
  local ticket = line.own
  if not ticket then return end
  leave(line)
  ticket[TURN] = ticket[TURN] + calls
  join(line, ticket)
end

local function takeTicket(scope, cost, calls, askAgainMs)
  local line = scope.line or load({})
  if calls == 0 then return leave(line) end
  if not line.own then
    if not scope.isBlocked then return end
    join(line, { worker, Tickets.lastTurn(line.blocks) })
  end
  local ticket = line.own
  ticket[COST], ticket[CALLS], ticket[ASKS_AT] = cost, calls, now + askAgainMs
  ticket[EXPIRES_AT] = now + askAgainMs + TICKET_SLACK_MS + (lengthOf(line) - 1) * SLACK_PER_TICKET_MS
  Tickets.touch(line.blocks, line.index)
  scope.line = line
end

-- When this worker asks again, unless it is woken.
local function nextAskMs(line, hold)
  local length, ahead, waitMs = line and lengthOf(line) or 0, line and placeOf(line) - 1 or 0, hold.askAgainMs
  local pacedMs = ahead < FRONT_OF_LINE and 0 or hold.scopeWaitMs + ahead * length * PACE_MS
  local relaxed = (hold.scope.id == "" or waitMs == INFINITY) and 0 or waitMs / 4
  return min(max(waitMs, pacedMs), LONGEST_POLL_MS, max(POLL_MS, length * POLL_PER_TICKET_MS, relaxed))
end

-- Adds to `wakeups` the other workers that would ask too late, up to the first whose next call does not fit yet.
local function wakeOversleepers(scope, wakeups)
  local line = scope.line
  local length = lengthOf(line)
  if length == (line.own and 1 or 0) or scope.pausedUntil > now then return end
  local Scope, waitMs = need("scope"), need("usage").waitMs
  local limits, ahead, tickets = Scope.limitsOf(scope), {}, {}
  for index = 1, min(length, FRONT_OF_LINE) do
    if not tickets[index] then tickets = Tickets.front(line.blocks, index) end
    local ticket, fitsInMs = tickets[index], 0
    for position, limit in ipairs(limits) do
      local amount, before = amountFor(limit, ticket[COST], true) or 0, ahead[position] or 0
      ahead[position] = before + amount
      if ticket[TURN] > tickets[1][TURN] + 1 then before = owedBefore(line, index, ticket[TURN], limit, 0) end
      fitsInMs = max(fitsInMs, waitMs(Scope.usageOf(scope, limit), amount, before))
    end
    local latestAt = now + (fitsInMs > 0 and fitsInMs + WORTH_RESETTING_MS or WORTH_WAKING_MS)
    if ticket[WORKER] ~= worker and ticket[ASKS_AT] > latestAt then
      ticket[ASKS_AT] = now
      Tickets.touch(line.blocks, index)
      wakeups[#wakeups + 1] = ticket[WORKER] .. " " .. scope.id
    end
    if fitsInMs > 0 then return end
  end
end

return {
  load = load,
  dump = function(line) return Tickets.dump(line.blocks) end,
  owedAhead = owedAhead,
  serve = serve,
  leave = leave,
  takeTicket = takeTicket,
  nextAskMs = nextAskMs,
  wakeOversleepers = wakeOversleepers,
}
