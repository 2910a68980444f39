// Runs one test in its own process group and returns its result. Private to the harness.
#pragma once

#include <cstdint>

namespace harness {

enum class TestStatus { passed, failed, skipped };

// Fits one atomic write to a pipe. `file` points to static storage, so it is valid across fork().
struct TestResult {
    TestStatus status = TestStatus::passed;
    const char* file = nullptr;
    int line = 0;
    char text[1000] = {};

    void append_line(const char* extra_line);
};

// Returns after every process of the test has been reaped.
TestResult run_isolated(void (*body)(), int timeout_s);

// Callable from any thread or descendant process of the test.
[[noreturn]] void end_test(const TestResult& result);

std::int64_t get_monotonic_ms();

}  // namespace harness
