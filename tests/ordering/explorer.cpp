#include "ordering/explorer.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ostream>

// Defined before Relacy's macros redefine these names.
namespace {
constexpr std::memory_order orders[] = {std::memory_order_relaxed, std::memory_order_acquire,
                                        std::memory_order_release, std::memory_order_acq_rel,
                                        std::memory_order_seq_cst};
explorer::Scenario* destroy_scenario(explorer::Scenario* scenario) {
    delete scenario;
    return nullptr;
}
}  // namespace

#include <relacy/relacy.hpp>

namespace explorer {
namespace {

constexpr unsigned cell_count = 48;

const Exploration* current = nullptr;

struct Execution : rl::test_suite<Execution, 2> {
    static Execution* running;

    void before() {
        running = this;
        for (auto& cell : cells) cell.store(0, rl::mo_relaxed, RL_INFO);
        for (auto& variable : plain) variable(RL_INFO) = 0;
        scenario = current->create();
    }

    void thread(unsigned index) const {
        index == 0 ? scenario->run_first_thread() : scenario->run_second_thread();
    }

    void after() {
        const bool is_satisfied = scenario->is_invariant_satisfied();
        scenario = destroy_scenario(scenario);
        RL_ASSERT(is_satisfied);
    }

    rl::atomic<std::uint64_t> cells[cell_count];
    rl::var<int> plain[plain_count];
    Cell used_cell_count = 0;
    bool last_load_was_empty = false;
    Scenario* scenario = nullptr;
};

Execution* Execution::running = nullptr;

void abort_unless(bool condition) {
    if (!condition) std::abort();
}

rl::atomic<std::uint64_t>& get_cell(Cell cell) {
    if (cell != 0) Execution::running->last_load_was_empty = false;
    return Execution::running->cells[cell];
}

rl::memory_order translate_order(Order order) {
    constexpr rl::memory_order relacy_orders[] = {rl::mo_relaxed, rl::mo_acquire, rl::mo_release,
                                                  rl::mo_acq_rel, rl::mo_seq_cst};
    const char* const weakened_function = current->weakened_function;
    const size_t length = std::strcspn(order.function, "<");  // a template's arguments may follow
    if (weakened_function != nullptr && std::strlen(weakened_function) == length &&
        std::strncmp(order.function, weakened_function, length) == 0)
        return rl::mo_relaxed;
    return relacy_orders[std::find(std::begin(orders), std::end(orders), order.order) - orders];
}

// C++ orders a sequentially consistent update against another thread's fence, and Relacy does not.
void fence_after_update(Order order) {
    if (translate_order(order) == rl::mo_seq_cst) fence(order);
}

}  // namespace

ExplorationResult explore(const Exploration& exploration) {
    current = &exploration;
    std::ostream null_stream(nullptr);
    rl::test_params parameters;
    parameters.search_type = rl::sched_bound;
    parameters.context_bound = exploration.max_preemptions;
    parameters.output_stream = parameters.progress_stream = &null_stream;
    const bool is_sound = rl::simulate<Execution>(parameters);
    abort_unless(is_sound || parameters.test_result == rl::test_result_data_race ||
                 parameters.test_result == rl::test_result_user_assert_failed);
    return {parameters.stop_iteration, is_sound};
}

Cell allocate_cell() {
    abort_unless(Execution::running->used_cell_count + 1U < cell_count);
    return ++Execution::running->used_cell_count;
}

std::uint64_t load(const Cell& cell, Order order) {
    // Consecutive loads of unwritten cells share one preemption point.
    if (cell == 0 && !std::exchange(Execution::running->last_load_was_empty, true))
        get_cell(0).load(rl::mo_relaxed, RL_INFO);
    return cell == 0 ? 0 : get_cell(cell).load(translate_order(order), RL_INFO);
}

std::uint64_t update_cell(Cell cell, UpdateKind kind, std::uint64_t value, Order order) {
    if (kind == UpdateKind::store) {
        get_cell(cell).store(value, translate_order(order), RL_INFO);
        return 0;
    }
    const std::uint64_t old = kind == UpdateKind::add
                                  ? get_cell(cell).fetch_add(value, translate_order(order), RL_INFO)
                                  : get_cell(cell).exchange(value, translate_order(order), RL_INFO);
    fence_after_update(order);
    return old;
}

bool compare_exchange(Cell cell, std::uint64_t& expected, std::uint64_t desired, Order order) {
    const bool swapped =
        get_cell(cell).compare_exchange_strong(expected, desired, translate_order(order), RL_INFO);
    fence_after_update(order);
    return swapped;
}

void fence(Order order) {
    Execution::running->last_load_was_empty = false;
    if (translate_order(order) != rl::mo_relaxed)
        rl::atomic_thread_fence(translate_order(order), RL_INFO);
}

int read_plain(int index) {
    return Execution::running->plain[index](RL_INFO);
}

void write_plain(int index, int value) {
    Execution::running->plain[index](RL_INFO) = value;
}

}  // namespace explorer
