// pinbell doctor.
#pragma once

namespace pinbell::doctor {

// Prints the findings. True if pinbell runs for this user, with the module or without.
bool run_checks(bool json);

}  // namespace pinbell::doctor
