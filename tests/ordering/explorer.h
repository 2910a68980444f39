// Runs two threads under Relacy, in every interleaving up to a preemption bound and with every
// stale value that its memory model allows. Relacy's headers are not included here, since their
// macros redefine many standard names.
#pragma once

#include <atomic>
#include <cstdint>

namespace explorer {

// Constructed once for each execution.
class Scenario {
public:
    virtual ~Scenario() = default;
    virtual void run_first_thread() = 0;
    virtual void run_second_thread() = 0;
    // Called after both threads have finished.
    virtual bool is_invariant_satisfied() { return true; }
};

struct Exploration {
    Scenario* (*create)();
    unsigned max_preemptions;
    // In functions with this name, orderings become relaxed and fences are dropped. May be null.
    const char* weakened_function;
};

struct ExplorationResult {
    std::uint64_t execution_count;
    bool is_sound;  // no data race, and the invariant held in every execution
};

ExplorationResult explore(const Exploration& exploration);

// The threads' interface. A cell is an atomic variable whose initial value is 0.
using Cell = std::uint8_t;
enum class UpdateKind { store, exchange, add };

struct Order {
    std::memory_order order;
    const char* function;
};

Cell allocate_cell();
// `cell` is 0 until the first store, which may happen while this thread is preempted here.
std::uint64_t load(const Cell& cell, Order order);
std::uint64_t update_cell(Cell cell, UpdateKind kind, std::uint64_t value, Order order);
bool compare_exchange(Cell cell, std::uint64_t& expected, std::uint64_t desired, Order order);
void fence(Order order);

// Non-atomic variables: two unordered accesses to one of them are reported as a data race.
constexpr int plain_count = 4;
int read_plain(int index);
void write_plain(int index, int value);

}  // namespace explorer
