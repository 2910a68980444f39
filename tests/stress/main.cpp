// pinbell_stress_tests: random programs, killed peers, corrupt peers and resource exhaustion.
#include "harness/seeded_random.h"
#include "verbs/fixture/options.h"

namespace {

const char* apply_options() {
    const char* const error_message = harness::apply_random_options();
    return error_message != nullptr ? error_message : sanity::apply_device_options();
}

}  // namespace

int main(int argc, char** argv) {
    return harness::run_tests(
        argc, argv,
        {sanity::make_device_option(), sanity::make_gid_option(), sanity::make_memory_option(),
         harness::make_seed_option(), harness::make_rounds_option()},
        apply_options);
}
