// A seeded random generator, and the --seed and --rounds options.
#pragma once

#include <cstdint>
#include <iterator>
#include <random>

#include "harness/runner.h"

namespace harness {

// For run_tests(), with apply_random_options() in its `prepare`.
Option make_seed_option();
Option make_rounds_option();
const char* apply_random_options();

// Returns the value of --rounds, or `default_count` if the option is absent.
std::uint64_t get_round_count(std::uint64_t default_count);

class SeededRandom {
public:
    // Each `stream` is an independent sequence for the same --seed.
    explicit SeededRandom(std::uint64_t stream = 0);

    std::uint64_t draw_bits() { return engine_(); }
    std::uint64_t draw_below(std::uint64_t limit) { return draw_bits() % limit; }
    bool is_one_in(std::uint64_t count) { return draw_below(count) == 0; }
    // Returns 1 to `max`, with each power of two about equally likely.
    std::uint64_t draw_size(std::uint64_t max);
    void fill_bytes(void* bytes, std::size_t size_bytes);

    template <class Range>
    auto& pick_element(Range& range) {
        return *std::next(std::begin(range), draw_below(std::size(range)));
    }

    template <class T>
    T pick_value(std::initializer_list<T> values) {
        return pick_element(values);
    }

    // For std::shuffle().
    std::mt19937_64& get_engine() { return engine_; }

private:
    std::mt19937_64 engine_;
};

}  // namespace harness
