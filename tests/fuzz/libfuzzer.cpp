// The libFuzzer driver, for the one target that FUZZ_TARGET names.
#include <fstream>

#include "fuzz/target.hpp"

// Their headers come with clang's runtime, which the linters do not need.
extern "C" {
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                              void (*)(const volatile void*));
int __sanitizer_get_ownership(const volatile void* block);
size_t __sanitizer_get_allocated_size(const volatile void* block);
void __sanitizer_report_error_summary(const char* summary);
}

namespace {

const fuzz::Target& target = fuzz::FUZZ_TARGET;

void write_seeds(const std::string& directory) {
    for (const fuzz::Parser& parser : target.parsers) {
        int count = 0;
        for (const std::string& seed : target.get_seeds(parser))
            std::ofstream(directory + '/' + parser.name + std::to_string(++count))
                << parser.selector << seed;
    }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) {
    if (const char* directory = std::getenv("SEED_DIRECTORY")) write_seeds(directory);
    __sanitizer_install_malloc_and_free_hooks(
        [](const volatile void*, size_t bytes) { fuzz::record_heap_change(bytes); },
        [](const volatile void* block) {
            if (__sanitizer_get_ownership(block))
                fuzz::record_heap_change(-__sanitizer_get_allocated_size(block));
        });
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t length) try {
    target.test({bytes, length});
    return 0;
} catch (const std::exception& fault) {
    __sanitizer_report_error_summary(fault.what());  // standard error may be closed
    std::abort();
}
