// The launcher's main loop: starts members, replaces failed ones, and decides when the job ends.
#pragma once

#include "launch/job_options.hpp"

namespace pinbell::launch {

/// Returns the launcher's exit status, after all processes of the job have exited.
int run_job(const JobOptions& options);

}  // namespace pinbell::launch
