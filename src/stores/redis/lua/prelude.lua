-- What every module can see. Each other file is a module that returns a table, and `need` builds it at first use:
-- Redis creates a script's functions anew on every call, so those that a call does not use must cost nothing.
-- Names in capitals that no file defines are constants, filled in by script.ts.

local floor, ceil, min, max, INFINITY = math.floor, math.ceil, math.min, math.max, math.huge
local read, write = struct.unpack, struct.pack
local need

-- Where the whole gate's record begins, after the stamp and the header.
local HEADER_END = #STAMP + 8 * 10 + 1
-- How many of its low points a bucket remembers.
local MOST_TROUGHS = 8

-- This exchange: the store's time, the wall clock, who asks, and the time by which leases must have ended to be reaped.
local now, wall, worker, reapBefore
-- Names the data's present life. It changes when data is lost.
local epoch

-- How far `total` is over `capacity`, or 0. Forgives floating-point dust.
local function excess(total, capacity)
  local over = total - capacity
  return over > total * 1e-12 and over or 0
end

-- A stored value, or false. Fails on one in another format.
local function fetch(key)
  local stored = redis.call("GET", key)
  if stored and stored:sub(1, #STAMP) ~= STAMP then
    error("HEADGATE_FORMAT " .. (stored:match("^HG(%d+):") or "foreign") .. " " .. key)
  end
  return stored
end

-- The record that begins at `at` in a stored value, if any. Lua reads all of each string that it makes, so a copy is dear.
local function recordIn(stored, at)
  if stored and #stored >= at then return (select(2, cmsgpack.unpack_one(stored, at - 1))) end
end

-- Returns the limit that payload.ts wrote at `at`, and the position after it.
local function readLimit(bytes, at)
  local kind, name, unit, size, burst, perMs, travelMs, maxSize, waitsWhenExhausted, remoteOnly, isRemembered, hasBounds
  kind, name, unit, size, burst, perMs, travelMs, maxSize, waitsWhenExhausted, remoteOnly, isRemembered, hasBounds, at =
    read("<sssdddddBBBB", bytes, at)
  local limit =
    { kind = kind, name = name, unit = unit, size = size, burst = burst, perMs = perMs, travelMs = travelMs, index = 0 }
  if maxSize > 0 then limit.maxSize = maxSize end
  if waitsWhenExhausted == 1 then limit.waitsWhenExhausted = true end
  if remoteOnly == 1 then limit.remoteOnly = true end
  if isRemembered == 1 then limit.isRemembered = true end
  if hasBounds == 1 then
    limit.bounds = { read("<dddd", bytes, at) }
    at = table.remove(limit.bounds)
  end
  return limit, at
end

-- Port of amountFor in limits/limit.ts. A cost stays packed, as (unit, amount) pairs.
local function amountFor(limit, cost, isRemote)
  if limit.remoteOnly and not isRemote then return nil end
  if limit.unit == "" then return 1 end
  local preferred = limit.kind == "budget" and "billed_" .. limit.unit or limit.unit
  local at, unit, amount, plain = 1
  while at < #cost do
    unit, amount, at = read("<sd", cost, at)
    if unit == preferred then return amount end
    if unit == limit.unit then plain = amount end
  end
  return plain
end
