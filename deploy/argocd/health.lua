-- Argo CD's health check for Garenne's resources. An EventReplay is Ready once it is Complete.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "Waiting for the Garenne operator"}
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local stalled, ready = conditions.Stalled or {}, conditions.Ready or {}

if stalled.status == "True" then
  return {status = "Degraded", message = stalled.reason .. ": " .. stalled.message}
end
if ready.status ~= "True" then
  return {status = "Progressing", message = ready.message}
end
-- Not the status "Suspended", for which a sync would wait, holding back every later wave.
if obj.spec.suspend then
  return {status = "Healthy", message = "Suspended: pods take no messages"}
end
return {status = "Healthy", message = ready.message}
