#include "os/page_state_map.hpp"

#include <algorithm>
#include <cstdint>
#include <iterator>

namespace pinbell::os {

PageState PageStateMap::get_state(uint64_t address) const {
    const auto next = steps_.upper_bound(address);
    return next == steps_.begin() ? PageState::writable : std::prev(next)->second;
}

void PageStateMap::assign(AddressRange range, PageState state) {
    if (range.is_empty()) return;
    PageState previous = range.start == 0 ? PageState::writable : get_state(range.start - 1);
    const auto last = steps_.try_emplace(range.end, get_state(range.end)).first;
    auto step = steps_.try_emplace(range.start, get_state(range.start)).first;
    for (const auto end = std::next(last); step != end;) {
        if (step != last && step->second != PageState::unmapped) step->second = state;
        const bool is_redundant = step->second == previous;
        previous = step->second;
        step = is_redundant ? steps_.erase(step) : std::next(step);
    }
}

PageState PageStateMap::get_most_restricted(AddressRange range) const {
    PageState state = get_state(range.start);
    for (auto step = steps_.upper_bound(range.start);
         step != steps_.end() && step->first < range.end; ++step)
        state = std::max(state, step->second);
    return state;
}

}  // namespace pinbell::os
