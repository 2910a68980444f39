// The GoogleTest driver: each parser gets its seeds, and then mutations of them that are determined
// by --gtest_random_seed (default: 0).
#include <fcntl.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include <array>
#include <random>

#include "fuzz/target.hpp"

namespace fuzz {
namespace {

class Mutator {
public:
    Mutator(const Inputs& seeds, unsigned seed) : seeds_(seeds), random_(seed) {}

    std::string generate_input() {
        std::string input = pick_seed();
        for (size_t mutation_count = 1 + get_random_below(3); mutation_count != 0; --mutation_count)
            mutate(input);
        return input;
    }

private:
    // The engine's output is portable, unlike that of the standard distributions.
    size_t get_random_below(size_t limit) { return random_() % limit; }
    const std::string& pick_seed() { return seeds_[get_random_below(seeds_.size())]; }

    std::string pick_fragment() {
        static const std::array<std::string, 8> edge_cases{{{'\0'},
                                                            "\x7f",
                                                            "\x80",
                                                            std::string(9, '\xff'),
                                                            "-",
                                                            "9",
                                                            "e99",
                                                            "18446744073709551616"}};
        const size_t kind = get_random_below(3);
        if (kind == 0) return edge_cases[get_random_below(edge_cases.size())];
        if (kind == 1) return {static_cast<char>(random_())};
        const std::string& other = pick_seed();
        const size_t start = get_random_below(other.size() + 1);
        return other.substr(start, get_random_below(32));
    }

    void mutate(std::string& input) {
        const size_t offset = get_random_below(input.size() + 1);
        const std::string fragment = pick_fragment();
        switch (get_random_below(8)) {
            case 0:
                input.insert(offset, fragment);
                break;
            case 1:
                input.erase(offset, get_random_below(4) == 0 ? input.size() : fragment.size());
                break;
            case 2:
            case 3:
                input.replace(offset, fragment.size(), fragment);
                break;
            default:
                if (offset < input.size())
                    input[offset] ^= static_cast<char>(1 << get_random_below(8));
        }
    }

    const Inputs& seeds_;
    std::mt19937 random_;
};

class ParserTest : public testing::Test {
public:
    ParserTest(const Target& target, const Parser& parser) : target_(target), parser_(parser) {}

    void TestBody() override {
        const Inputs seeds = target_.get_seeds(parser_);
        for (const std::string& seed : seeds) ASSERT_TRUE(run_input(seed));
        Mutator mutator(seeds, testing::GTEST_FLAG(random_seed));
        for (int run = 0; run < parser_.quick_runs; ++run)
            ASSERT_TRUE(run_input(mutator.generate_input()));
    }

private:
    testing::AssertionResult run_input(const std::string& input) const try {
        target_.test(parser_.selector + input);
        return testing::AssertionSuccess();
    } catch (const std::exception& fault) {
        return testing::AssertionFailure()
               << fault.what() << "\nfor " << testing::PrintToString(parser_.selector + input);
    }

    const Target& target_;
    const Parser& parser_;
};

void register_tests(const Target& target) {
    for (const Parser& parser : target.parsers)
        testing::RegisterTest(target.name, parser.name, nullptr, nullptr, __FILE__, __LINE__,
                              [&]() -> testing::Test* { return new ParserTest(target, parser); });
}

}  // namespace
}  // namespace fuzz

[[gnu::noinline]] void* operator new(size_t bytes) {
    void* block = std::malloc(bytes);
    if (!block) throw std::bad_alloc();
    fuzz::record_heap_change(malloc_usable_size(block));
    return block;
}

[[gnu::noinline]] void operator delete(void* block) noexcept {
    fuzz::record_heap_change(-malloc_usable_size(block));
    std::free(block);
}

void operator delete(void* block, size_t) noexcept {
    operator delete(block);
}

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    // Each invalid setting is logged to stderr; GoogleTest reports on standard output.
    if (const int sink = open("/dev/null", O_WRONLY | O_CLOEXEC); sink >= 0)
        dup2(sink, STDERR_FILENO);
    for (const fuzz::Target* target : {&fuzz::checkpoints, &fuzz::messages, &fuzz::ids})
        fuzz::register_tests(*target);
    return RUN_ALL_TESTS();
}
