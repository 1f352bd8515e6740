-- The whole exchange for a gate with one smooth bucket, when an ask fits and nothing else is going on. It runs before
-- any module exists, which saves a quarter of the time. To leave it to exchange.lua, it breaks off with nothing written.
repeat
  local isUndisturbed = epoch == knownEpoch and lastSequence == acknowledged and knownNow <= seenAt
  if loneAmount == 0 or not isUndisturbed or checksServer == 1 or closedUntil > now or sweepAt < INFINITY then break end

  -- The limit, as in readLimit; the form; and the ask's count.
  local kind, name, _, size, burst, perMs, _, _, _, _, isRemembered, _, _, _, _, _, count =
    read("<sssdddddBBBBsI4I4I4d", bytes, at)
  -- See scope.lua for the record.
  local record = recordIn(gate, HEADER_END)
  local usage = record and record[1] == 0 and not (record[2] or record[3] or record[6]) and record[5]
  if not usage or usage[1] ~= name or usage[2] ~= kind or usage[4] or usage[6] ~= epoch then break end

  -- As in limits/bucket.lua.
  local used, troughs = excess(usage[8], (now - usage[9]) * size / perMs), usage[11]
  if usage[3] <= now then used, usage[7] = 0, false end
  if excess(used + (count - 1) * loneAmount + min(loneAmount, burst), burst) > 0 then break end
  local length = #troughs
  while length > 0 and troughs[length] >= used do
    troughs[length], troughs[length - 1], length = nil, nil, length - 2
  end
  if length == 2 * MOST_TROUGHS then break end
  if used == 0 then usage[10] = now else troughs[length + 1], troughs[length + 2] = now, used end
  used = used + loneAmount * count
  local idleAt = now + used * perMs / size
  usage[3], usage[8], usage[9] = idleAt, used, now

  local mattersUntil = isRemembered == 1 and idleAt or now
  local replyMs = min(LONGEST_REPLY_MS, max(LEASE_MS, mattersUntil - now))
  local keepUntil = max(keptUntil, now + replyMs, mattersUntil)
  local expiresAt = max(keepUntil, idleAt)
  if idleAt >= FOREVER or ceil(expiresAt / ABOUT_STEP_MS) ~= ceil(wasKeptUntil / ABOUT_STEP_MS) then break end

  local header = write("<dddddddddd", epoch, serverId, survivedUntil, now, skew, closedUntil, graceUntil, keepUntil,
    sweepAt, idleAt)
  redis.call("SET", GATE, STAMP .. header .. cmsgpack.pack(record), "PX", ceil(expiresAt - now) + 1)
  local reply = write("<BdddddBd", STATUS_DONE, wall, now, epoch, keepUntil, now + replyMs, PART_GRANTED, count)
  if isRemembered == 1 then reply = reply .. write("<BsI4dd", PART_USED, "", 1, used, idleAt) end
  redis.call("SET", LAST_REPLY, STAMP .. write("<d", sequence) .. reply, "PX", ceil(replyMs) + 1)
  return reply
until true
