// A userfaultfd that reports only unmapping, and intercepts no page fault.
#pragma once

#include "os/address_range.hpp"
#include "os/descriptor.hpp"

namespace pinbell::os {

class Userfaultfd {
public:
    /// Returns false if the kernel or a seccomp filter forbids userfaultfd.
    bool open();
    /// Ignores a mapping that the kernel cannot register, or that another userfaultfd has.
    bool register_range(AddressRange mapping) const;

    bool has_unread_event() const;
    /// Returns false once `stop` is readable, or the program has closed either descriptor.
    bool wait_for_event(const Descriptor& stop) const;
    /// Returns the range that was unmapped.
    AddressRange read_event() const;
    /// Unregisters every range without a lock, by dup3()ing `replacement` over the userfaultfd.
    void release(const Descriptor& replacement) const;

private:
    Descriptor file_;
};

}  // namespace pinbell::os
