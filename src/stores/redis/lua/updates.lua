-- Port of stores/core/updates.ts. Each function reads one update's own fields from the request, at `at`, applies it, and
-- returns the position after it.
local usageOf, Corrections = need("scope").usageOf, need("corrections")

local function pause(scope, ms)
  scope.pausedUntil = min(FOREVER, max(scope.pausedUntil, now + ms))
end

-- Makes an update of a limit's usage out of `apply`, which reads the fields after the limit and returns their end.
local function onUsage(apply)
  return function(request, scope, at)
    local index, fields = read("<I4", request.bytes, at)
    local limit = request.limits[index]
    local usage = usageOf(scope, limit)
    if limit.kind == "budget" then
      for _, mirror in ipairs(need("siblings").openSiblings(scope, limit)) do apply(request, mirror, fields) end
    end
    return apply(request, usage, fields)
  end
end

return {
  pause = function(request, scope, at)
    local ms, rest = read("<d", request.bytes, at)
    pause(scope, ms)
    return rest
  end,

  resume = function(_, scope, at)
    local function restart(limit)
      local usage = usageOf(scope, limit)
      usage.state, usage.inTransit = usage.algorithm.create(usage.time), false
    end
    for _, limit in ipairs(scope.learned and scope.learned.limits or {}) do restart(limit) end
    for _, limit in ipairs(scope.own) do
      if limit.kind == "ramp" then restart(limit) end
    end
    scope.pausedUntil, scope.learned = 0, false
    return at
  end,

  leave = function(_, scope, at)
    scope.isLeaving = true
    return at
  end,

  undo = function(request, scope, at)
    local ifVersion, rest = read("<s", request.bytes, at)
    local learned = scope.learned
    if learned and learned.version == ifVersion and learned.admitted > 0 then learned.admitted = learned.admitted - 1 end
    return rest
  end,

  learn = function(request, scope, at)
    local ifVersion, version, expiresAt, pauseMs, rules, text, rest = read("<ssddI4c0s", request.bytes, at)
    local known, pauses = scope.learned, pauseMs >= 0
    if (known and known.version or "") == ifVersion then
      local admitted = not pauses and known and known.admitted or 0
      scope.learned = need("learned").create(version, expiresAt, admitted, rules, text)
      if pauses then pause(scope, pauseMs) end
    elseif pauses then
      request.mayAsk = false
    end
    return rest
  end,

  arrive = onUsage(function(request, usage, fields)
    local amount, arrivesAt, rest = read("<dd", request.bytes, fields)
    Corrections.arrive(usage, amount, arrivesAt)
    return rest
  end),

  settle = onUsage(function(request, usage, fields)
    local from, to, arrivesAt, hasArrived, rest = read("<dddB", request.bytes, fields)
    -- A charge made twice wastes a little; a refund made twice overspends.
    if to < from and request.mayBeRepeat then return rest end
    Corrections.settle(usage, from, to, hasArrived == 1 and min(arrivesAt, usage.time) or arrivesAt)
    return rest
  end),

  charge = onUsage(function(request, usage, fields)
    local amount, arrivesAt, rest = read("<dd", request.bytes, fields)
    need("usage").charge(usage, amount, arrivesAt)
    return rest
  end),

  observe = onUsage(function(request, usage, fields)
    local remaining, resetMs, putsOffReset, believedMs, grantedAt, amount, arrivesAt, rest =
      read("<ddBdddd", request.bytes, fields)
    Corrections.observe(usage, remaining, resetMs, putsOffReset == 1, believedMs, grantedAt, amount, arrivesAt)
    return rest
  end),

  hold = onUsage(function(request, usage, fields)
    local amount, grantedAt, rest = read("<dd", request.bytes, fields)
    if not Corrections.isPastPeriod(usage, grantedAt) then need("holders").hold(usage, amount) end
    return rest
  end),

  -- The rest are this store's own.

  restore = onUsage(function(request, usage, fields)
    local used, seenAt, rest = read("<dd", request.bytes, fields)
    need("recovery").restore(usage, used, seenAt)
    request.restores = true
    return rest
  end),

  restorePause = function(request, scope, at)
    local pausedUntil, rest = read("<d", request.bytes, at)
    pause(scope, pausedUntil - now)
    return rest
  end,

  -- Saving prunes the record. This makes it correct the index too, even if the record is gone.
  sweep = function(_, scope, at)
    scope.lastedUntil = -1
    return at
  end,
}
