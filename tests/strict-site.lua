-- Rules that large sites enforce with a submit plugin, each on a partition of its own. See strict-site.sh.
local function refuse(message, code)
  slurm.log_user(message)
  return code or slurm.ERROR
end

function slurm_job_submit(job, _, _)
  local partition, environment = job.partition, job.environment
  if partition == "long" and job.time_limit < 30 then
    return refuse("a job must ask for 30 minutes or more", slurm.ESLURM_INVALID_TIME_LIMIT)
  elseif partition == "paid" and job.account ~= "paying" then
    return refuse("this partition is for paying accounts", slurm.ESLURM_ACCOUNTING_POLICY)
  elseif partition == "small" and job.array_inx and tonumber(job.array_inx:match("^0%-(%d+)")) > 1 then
    return refuse("too many jobs at once", slurm.ESLURM_ACCOUNTING_POLICY)
  elseif partition == "nogres" and job.tres_per_node then
    return refuse("do not ask for GPUs here: a job gets all those of its node")
  elseif partition == "loginonly" and environment and environment["HOSTNAME"] == "localhost" then
    return refuse("jobs must be submitted from a login node") -- only a job has that variable, here
  end
  return slurm.SUCCESS
end

function slurm_job_modify(_, record, _, _)
  return record.partition == "frozen" and refuse("jobs may not be changed") or slurm.SUCCESS
end
