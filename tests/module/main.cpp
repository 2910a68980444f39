#include <uapi/pinbell.h>
#include <unistd.h>

#include "harness/seeded_random.h"

namespace {

const char* check_module_loaded() {
    if (access(PINBELL_DEVICE_PATH, F_OK) == 0) return harness::apply_random_options();
    return "the module is not loaded; run this program under scripts/vm";
}

}  // namespace

int main(int argc, char** argv) {
    return harness::run_tests(argc, argv,
                              {harness::make_seed_option(), harness::make_rounds_option()},
                              check_module_loaded);
}
