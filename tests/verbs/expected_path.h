// --expect-path: checks from pinbell's counters which path carries one-sided transfers.
#pragma once

#include "harness/runner.h"

namespace sanity {

// Pass the option to harness::run_tests(), and call apply_expect_path_option() from its `prepare`.
harness::Option make_expect_path_option();
const char* apply_expect_path_option();

}  // namespace sanity
