#include "harness/runner.h"

#include <CUnit/CUnit.h>
#include <fnmatch.h>
#include <getopt.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "harness/supervisor.h"

namespace harness {
namespace {

constexpr int exit_bad_usage = 2;
constexpr int exit_all_skipped = 77;  // the convention of Automake and Meson

Test* first_test = nullptr;
Test** test_list_tail = &first_test;

// Global, because CUnit's test functions take no argument.
struct {
    int timeout_s = 0;
    unsigned skipped_count = 0;
    const char* precondition_name = nullptr;
    void (*precondition)() = nullptr;
} run_state;

std::string get_full_name(const Test& test) {
    return std::string(test.suite) + '.' + test.name;
}

bool is_match(const Test& test, const char* pattern) {
    return fnmatch(pattern, test.suite, 0) == 0 || fnmatch(pattern, test.name, 0) == 0 ||
           fnmatch(pattern, get_full_name(test).c_str(), 0) == 0;
}

// Returns no tests if any pattern matches none, so that a mistyped name cannot pass.
std::vector<const Test*> select_tests(const std::vector<const char*>& patterns) {
    std::vector<const Test*> selection;
    for (const Test* test = first_test; test != nullptr; test = test->next) {
        const auto selects_test = [&](const char* pattern) { return is_match(*test, pattern); };
        if (patterns.empty() || std::ranges::any_of(patterns, selects_test))
            selection.push_back(test);
    }
    bool has_unmatched_pattern = false;
    for (const char* pattern : patterns) {
        const auto is_selected = [&](const Test* test) { return is_match(*test, pattern); };
        if (std::ranges::any_of(selection, is_selected)) continue;
        std::fprintf(stderr, "no test matches '%s'; see --list\n", pattern);
        has_unmatched_pattern = true;
    }
    if (has_unmatched_pattern) selection.clear();
    return selection;
}

TestStatus run_and_report(const char* name, void (*body)()) {
    const std::int64_t start_ms = get_monotonic_ms();
    const TestResult result = run_isolated(body, run_state.timeout_s);
    switch (result.status) {
        case TestStatus::passed:
            std::printf("ok    %s (%ld ms)\n", name,
                        static_cast<long>(get_monotonic_ms() - start_ms));
            break;
        case TestStatus::skipped:
            std::printf("SKIPPED %s: %s\n", name, result.text);
            break;
        case TestStatus::failed:
            std::printf("FAIL  %s\n        ", name);
            if (result.file != nullptr) std::printf("%s:%d: ", result.file, result.line);
            std::printf("%s\n", result.text);
            break;
    }
    std::fflush(stdout);
    return result.status;
}

void run_current_test() {
    for (const Test* test = first_test; test != nullptr; test = test->next) {
        if (std::strcmp(test->suite, CU_get_current_suite()->pName) != 0) continue;
        if (std::strcmp(test->name, CU_get_current_test()->pName) != 0) continue;
        const TestStatus status = run_and_report(get_full_name(*test).c_str(), test->body);
        if (status == TestStatus::skipped) ++run_state.skipped_count;
        if (status == TestStatus::failed) CU_FAIL("see above");
    }
}

bool register_with_cunit(const std::vector<const Test*>& selection) {
    if (CU_initialize_registry() != CUE_SUCCESS) return false;
    for (const Test* test : selection) {
        CU_pSuite suite = CU_get_suite(test->suite);
        if (suite == nullptr) suite = CU_add_suite(test->suite, nullptr, nullptr);
        CU_add_test(suite, test->name, run_current_test);
        if (CU_get_error() != CUE_SUCCESS) return false;
    }
    return true;
}

int run_selection(const std::vector<const Test*>& selection) {
    if (run_state.precondition != nullptr &&
        run_and_report(run_state.precondition_name, run_state.precondition) != TestStatus::passed)
        return EXIT_FAILURE;
    if (!register_with_cunit(selection)) {
        std::fprintf(stderr, "CUnit: %s\n", CU_get_error_msg());
        return EXIT_FAILURE;
    }
    CU_run_all_tests();
    const unsigned failed_count = CU_get_number_of_tests_failed();
    const unsigned skipped_count = run_state.skipped_count;
    const unsigned passed_count = CU_get_number_of_tests_run() - failed_count - skipped_count;
    for (auto* failure = CU_get_failure_list(); failure != nullptr; failure = failure->pNext) {
        std::printf("failed: %s.%s\n", failure->pSuite->pName, failure->pTest->pName);
    }
    std::printf("%u passed, %u failed, %u skipped\n", passed_count, failed_count, skipped_count);
    CU_cleanup_registry();
    if (skipped_count == selection.size()) return exit_all_skipped;
    return failed_count == 0 && passed_count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

void print_usage(const char* program, const std::vector<Option>& options) {
    std::printf("usage: %s [OPTION]... [SUITE | TEST | SUITE.TEST]...\n", program);
    std::printf("Runs the named tests, or all tests. Names may contain shell wildcards.\n\n");
    for (const Option& entry : options) {
        const int width = std::printf("  --%s %s", entry.name, entry.placeholder);
        std::printf("%*s%s\n", width < 28 ? 28 - width : 1, "", entry.help);
    }
}

bool parse_options(int argc, char** argv, const std::vector<Option>& options) {
    std::vector<option> table(options.size() + 1);
    for (std::size_t i = 0; i < options.size(); ++i) {
        table[i].name = options[i].name;
        table[i].has_arg = *options[i].placeholder == '\0' ? no_argument : required_argument;
    }
    int index = 0;
    for (int code = 0; (code = getopt_long(argc, argv, "", table.data(), &index)) != -1;) {
        if (code != 0) return false;
        *options[static_cast<std::size_t>(index)].value = optarg != nullptr ? optarg : "";
    }
    return true;
}

const char* apply_timeout_option(const char* text) {
    const auto timeout_s = parse_integer<int>(text);
    if (!timeout_s || *timeout_s < 1 || *timeout_s > 86'400)
        return format_option_error("timeout", text, "1 to 86400");
    run_state.timeout_s = *timeout_s;
    return nullptr;
}

}  // namespace

Test::Test(const char* suite_name, const char* test_name, void (*function)()) noexcept
    : suite(suite_name), name(test_name), body(function) {
    *test_list_tail = this;
    test_list_tail = &next;
}

void set_precondition(const char* name, void (*body)()) {
    run_state.precondition_name = name;
    run_state.precondition = body;
}

const char* format_option_error(const char* name, const char* value, const char* expected) {
    static char message[256];
    std::snprintf(message, sizeof message, "--%s is '%s'; expected %s", name, value, expected);
    return message;
}

int run_tests(int argc, char** argv, std::initializer_list<Option> options,
              const char* (*prepare)()) {
    const char* timeout_text = "60";
    const char* list_flag = nullptr;
    const char* help_flag = nullptr;
    std::vector<Option> all_options(options);
    all_options.push_back(
        {"timeout", "SECONDS", "fail a test that takes longer (default: 60)", &timeout_text});
    all_options.push_back({"list", "", "print one SUITE.TEST name per line", &list_flag});
    all_options.push_back({"help", "", "print this text", &help_flag});
    if (!parse_options(argc, argv, all_options)) return exit_bad_usage;
    if (help_flag != nullptr) {
        print_usage(argv[0], all_options);
        return EXIT_SUCCESS;
    }

    const auto selection = select_tests({argv + optind, argv + argc});
    if (selection.empty()) return exit_bad_usage;
    if (list_flag != nullptr) {
        for (const Test* test : selection) std::puts(get_full_name(*test).c_str());
        return EXIT_SUCCESS;
    }

    const char* error_message = apply_timeout_option(timeout_text);
    if (error_message == nullptr && prepare != nullptr) error_message = prepare();
    if (error_message == nullptr) return run_selection(selection);
    std::fprintf(stderr, "%s: %s\n", argv[0], error_message);
    return exit_bad_usage;
}

}  // namespace harness
