// pinbell_sanity: checks a verbs device against the behaviour of an InfiniBand adapter.
#include <cstdlib>

#include "harness/child_process.h"
#include "verbs/expected_path.h"
#include "verbs/fixture/options.h"

namespace {

const char* apart_option = nullptr;

const char* apply_options() {
    if (apart_option != nullptr) {
        if (std::getenv("PINBELL_DIR") == nullptr)
            return "--apart requires PINBELL_DIR, which is not set";
        harness::isolate_peers();
    }
    if (const char* error_message = sanity::apply_expect_path_option()) return error_message;
    return sanity::apply_device_options();
}

}  // namespace

int main(int argc, char** argv) {
    return harness::run_tests(
        argc, argv,
        {sanity::make_device_option(),
         sanity::make_gid_option(),
         sanity::make_memory_option(),
         sanity::make_expect_path_option(),
         {"apart", "", "run each process in its own namespaces and root", &apart_option}},
        apply_options);
}
