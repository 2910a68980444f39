// The state of each address in a range, as a step function.
#pragma once

#include <cstdint>
#include <map>
#include <memory_resource>

#include "os/address_range.hpp"

namespace pinbell::os {

/// Every address starts as PageState::writable.
class PageStateMap {
public:
    explicit PageStateMap(std::pmr::memory_resource* memory) : steps_(memory) {}

    bool is_all_writable() const { return steps_.empty(); }
    /// Unmapped addresses stay unmapped: a later mapping there is different memory.
    void assign(AddressRange range, PageState state);
    PageState get_most_restricted(AddressRange range) const;

private:
    PageState get_state(uint64_t address) const;

    std::pmr::map<uint64_t, PageState> steps_;  // a state applies from its key to the next key
};

}  // namespace pinbell::os
