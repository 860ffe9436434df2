-- wrk script: POST the lines of a file in turn, then print the totals as JSON.
local requests, at = {}, 0

function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, body)
  end
end

function request()
  at = at % #requests + 1
  return requests[at]
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("[%d,%d,%d,%d,%d]", summary.requests, errors.status, broken, summary.duration, latency:percentile(99)))
end
