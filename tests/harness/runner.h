// A CUnit runner. Tests register themselves, and each runs in its own process.
//
//     TEST(doorbell, ring_wakes_sleeping_peer) { CHECK_EQ(ring_doorbell(), 0); }
//     int main(int argc, char** argv) { return harness::run_tests(argc, argv); }
#pragma once

#include <charconv>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "harness/check.h"

namespace harness {

struct Test {
    Test(const char* suite_name, const char* test_name, void (*function)()) noexcept;

    const char* suite;
    const char* name;
    void (*body)();
    Test* next = nullptr;
};

// `--name VALUE` on the command line stores VALUE in `*value`. An option with an empty
// `placeholder` is a flag, and stores "".
struct Option {
    const char* name;
    const char* placeholder;
    const char* help;
    const char** value;
};

// Returns the exit status: 0 if a test passed and none failed, 77 if every selected test was
// skipped, 2 for bad usage, and otherwise 1.
// `prepare` runs once after option parsing, except with --list or --help. It returns an error
// message or null.
int run_tests(int argc, char** argv, std::initializer_list<Option> options = {},
              const char* (*prepare)() = nullptr);

// For `prepare`. `body` runs like a test before any selection of tests, and is not counted. Unless
// it passes, no test runs and the exit status is 1.
void set_precondition(const char* name, void (*body)());

// For `prepare`. The result is valid until the next call.
const char* format_option_error(const char* name, const char* value, const char* expected);

// Returns nullopt unless all of `text` is a decimal number in the range of Integer.
template <class Integer>
std::optional<Integer> parse_integer(std::string_view text) {
    Integer value{};
    const char* const end = text.data() + text.size();
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the length is passed too
    const auto [parsed_end, error] = std::from_chars(text.data(), end, value);
    return error == std::errc() && parsed_end == end ? std::optional(value) : std::nullopt;
}

}  // namespace harness

#define TEST(suite, name)                                                          \
    static void suite##_##name();                                                  \
    static ::harness::Test suite##_##name##_entry(#suite, #name, &suite##_##name); \
    static void suite##_##name()
