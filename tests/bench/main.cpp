// pinbell run pinbell_bench [SUITE[.NAME]]...
#include "bench/samples.h"

int main(int argc, char** argv) {
    return harness::run_tests(argc, argv, {}, []() -> const char* {
        return sanity::select_device("pinbell0") ? nullptr : "use pinbell run";
    });
}
