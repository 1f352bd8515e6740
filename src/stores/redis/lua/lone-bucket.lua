-- The whole exchange for a gate with one smooth bucket, when an ask fits and nothing else is going on. It runs before
-- any module exists, which saves a third of the time. To leave it to exchange.lua, it breaks off with nothing written.
repeat
  local isUndisturbed = epoch == knownEpoch and lastSequence == acknowledged and knownNow <= seenAt
  if loneAmount == 0 or not isUndisturbed or checksServer == 1 or closedUntil > now or sweepAt < INFINITY then break end

  -- The limit, as in readLimit; the form; and the ask's count.
  local kind, name, _, size, burst, perMs, _, _, _, _, isRemembered, _, _, _, _, _, count =
    read("<sssdddddBBBBsI4I4I4d", bytes, at)
  -- How MessagePack begins a record with nothing but one usage (see scope.lua), and then that usage's 11 fields.
  local RECORD_START, USAGE_START = "\149\0\194\194\0", "\155"
  if gate:sub(HEADER_END, HEADER_END + #RECORD_START) ~= RECORD_START .. USAGE_START then break end
  local _, storedName, storedKind, wasIdleAt, landing, _, usageEpoch, base, used, usedAt, fullAt, troughs =
    cmsgpack.unpack_limit(gate, 11, HEADER_END + #RECORD_START)
  if storedName ~= name or storedKind ~= kind or landing or usageEpoch ~= epoch then break end

  -- As in limits/bucket.lua.
  used = excess(used, (now - usedAt) * size / perMs)
  if wasIdleAt <= now then used, base = 0, false end
  if excess(used + (count - 1) * loneAmount + min(loneAmount, burst), burst) > 0 then break end
  local length = #troughs
  while length > 0 and troughs[length] >= used do
    troughs[length], troughs[length - 1], length = nil, nil, length - 2
  end
  if used == 0 then fullAt = now else troughs[length + 1], troughs[length + 2] = now, used end
  used = used + loneAmount * count
  local idleAt = now + used * perMs / size
  if #troughs > 2 * MOST_TROUGHS or idleAt >= FOREVER then break end

  -- As at the end of exchange.lua, but Redis is slow to turn a number into text.
  local mattersUntil = isRemembered == 1 and idleAt or now
  local replyMs = min(LONGEST_REPLY_MS, max(LEASE_MS, mattersUntil - now))
  keptUntil = max(keptUntil, now + replyMs, mattersUntil)
  local expiresAt = max(keptUntil, idleAt)
  local header = write("<c0dddddddddd", STAMP, epoch, serverId, survivedUntil, now, skew, closedUntil, graceUntil,
    keptUntil, sweepAt, idleAt)
  local usage = cmsgpack.pack({ name, kind, idleAt, false, false, epoch, base, used, now, fullAt, troughs })
  redis.call("SET", GATE, header .. RECORD_START .. usage, "PX", ("%d"):format(ceil(expiresAt - now) + 1))
  if ceil(expiresAt / ABOUT_STEP_MS) ~= ceil(wasKeptUntil / ABOUT_STEP_MS) then
    redis.pcall("PEXPIRE", KEYS[4], max(ceil(expiresAt - now) + ABOUT_STEP_MS, PRESENCE_MS))
  end
  local reply = write("<BdddddBd", STATUS_DONE, wall, now, epoch, keptUntil, now + replyMs, PART_GRANTED, count)
  if isRemembered == 1 then reply = reply .. write("<BsI4dd", PART_USED, "", 1, used, idleAt) end
  redis.call("SET", LAST_REPLY, write("<c0d", STAMP, sequence) .. reply, "PX", ("%d"):format(ceil(replyMs) + 1))
  return reply
until true
