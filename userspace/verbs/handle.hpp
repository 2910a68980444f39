// The device's objects behind rdma-core's public structs, and their dependency counts.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <utility>

#include "os/error.hpp"
#include "os/handle.hpp"

namespace pinbell::verbs {

/// Also gives `Public::handle`, where that field exists, a unique number, as the kernel does.
template <class Object, class Public>
class Handle : public os::Handle<Object, Public> {
public:
    /// The control path also checks the `handle` field, as a kernel driver would.
    bool is_intact() const {
        if constexpr (requires { this->handle; })
            return this->is_usable() && this->handle == number_;
        return this->is_usable();
    }

protected:
    Handle() {
        if constexpr (requires { this->handle; }) this->handle = number_;
    }

private:
    static inline std::atomic<uint32_t> next_number{1};

    uint32_t number_ = next_number.fetch_add(1, std::memory_order_relaxed);
};

/// A public struct whose extended form, `Extended`, begins with the same fields.
template <class Plain, class Extended>
struct Extensible : Plain {
    Extended& get_extended() { return *reinterpret_cast<Extended*>(static_cast<Plain*>(this)); }

    std::array<std::byte, sizeof(Extended) - sizeof(Plain)> extension;
};

/// Counts the dependents of an object, which must be destroyed before it.
class RefCount {
public:
    class Ref {
    public:
        /// `ref_count` may be null.
        explicit Ref(RefCount* ref_count) : ref_count_(ref_count) {
            if (ref_count_) ++ref_count_->count_;
        }
        Ref(Ref&& other) noexcept : ref_count_(std::exchange(other.ref_count_, nullptr)) {}
        Ref& operator=(Ref other) noexcept {
            std::swap(ref_count_, other.ref_count_);
            return *this;
        }
        ~Ref() {
            if (ref_count_) --ref_count_->count_;
        }

    private:
        RefCount* ref_count_;
    };

    void check_unreferenced(const char* dependent_types) const {
        if (const size_t count = count_)
            os::throw_error(EBUSY, "{} still use it, {} in total; destroy them first",
                            dependent_types, count);
    }

private:
    std::atomic<size_t> count_{0};
};

/// Throws unless `handle` is an intact object of this process.
template <class Object, class Public>
Object& get_object(Public* handle) {
    if (!handle) os::throw_error(EINVAL, "the {} is null", Object::type_name);
    auto& object = *static_cast<Object*>(handle);
    if (object.is_inherited())
        os::throw_error(EINVAL, "the {} belongs to the parent; open the device again after fork",
                        Object::type_name);
    if (!object.is_intact())
        os::throw_error(ENOENT, "the {} is corrupted or was destroyed", Object::type_name);
    return object;
}

}  // namespace pinbell::verbs
