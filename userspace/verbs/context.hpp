// A device context, which owns every object created from it.
#pragma once

#include <tuple>
#include <unordered_set>

#include "verbs/device.hpp"
#include "verbs/event_queue.hpp"
#include "verbs/handle.hpp"
#include "verbs/limits.hpp"

namespace pinbell::verbs {

class AddressHandle;
class CompletionChannel;
class DeviceMemory;
class MemoryRegion;
class MemoryWindow;
class ParentDomain;
class ProtectionDomain;
class SharedReceiveQueue;
class ThreadDomain;

class Context : public Handle<Context, verbs_context> {
public:
    static constexpr const char* type_name = "context";

    Context();
    ~Context();

    /// Whether `descriptor` is the cmd_fd of a context, in any process.
    static bool is_command_descriptor(int descriptor);

    static Context* from_ibv_context(ibv_context* context) {
        return static_cast<Context*>(reinterpret_cast<verbs_context*>(
            reinterpret_cast<std::byte*>(context) - offsetof(verbs_context, context)));
    }

    Device& get_device() const { return *device_; }
    EventQueue<ibv_async_event>& get_async_events() { return async_events_; }
    /// Raises an asynchronous event of the port or the device.
    void raise_event(ibv_event_type event);

    /// Held by every control-path call, before any other lock. The data path and the progress
    /// thread never take it.
    std::mutex& get_setup_lock() { return setup_lock_; }

    /// Throws unless `handle` is an intact object of this context.
    template <class Object, class Public>
    Object& get_owned(Public* handle) {
        if (handle && handle->context != &context)
            os::throw_error(EINVAL, "the {} belongs to another context", Object::type_name);
        return get_object<Object>(handle);
    }

    template <class Object, class... Arguments>
    Object* create(Arguments&&... arguments) {
        const std::lock_guard guard(setup_lock_);
        if constexpr (requires { Object::max_count; }) {
            if (get_objects<Object>().size() >= Object::max_count)
                os::throw_error(ENOMEM, "a context has at most {} objects of type {}",
                                Object::max_count, Object::type_name);
        }
        auto object = std::make_unique<Object>(*this, std::forward<Arguments>(arguments)...);
        try {
            get_objects<Object>().insert(object.get());
        } catch (...) {
            tear_down(*object);
            throw;
        }
        return object.release();
    }

    /// Object::check_unused() and Object::tear_down() may throw EBUSY.
    template <class Object>
    void destroy(Object& object) {
        {
            const std::lock_guard guard(setup_lock_);
            if constexpr (requires { object.check_unused(); }) object.check_unused();
            tear_down(object);
            get_objects<Object>().erase(&object);
        }
        if constexpr (requires { object.wait_for_event_acks(); }) object.wait_for_event_acks();
        delete &object;
    }

    /// Destroys the remaining objects, as closing an adapter's cmd_fd does.
    void destroy_all();

private:
    template <class Object>
    using Set = std::unordered_set<Object*>;

    template <class Object>
    Set<Object>& get_objects() {
        return std::get<Set<Object>>(objects_);
    }

    template <class Object>
    static void tear_down(Object& object) {
        if constexpr (requires { object.tear_down(); }) object.tear_down();
    }

    std::shared_ptr<Device> device_ = Device::open();
    EventQueue<ibv_async_event> async_events_;
    EventCounter event_counter_;
    os::Descriptor command_;  // unused, but applications duplicate cmd_fd
    std::mutex setup_lock_;
    // In destruction order: each type precedes those that it references.
    std::tuple<Set<QueuePair>, Set<SharedReceiveQueue>, Set<AddressHandle>, Set<MemoryWindow>,
               Set<MemoryRegion>, Set<DeviceMemory>, Set<CompletionQueue>, Set<CompletionChannel>,
               Set<ParentDomain>, Set<ThreadDomain>, Set<ProtectionDomain>>
        objects_;
};

inline Context& get_context(ibv_context* handle) {
    return get_object<Context>(Context::from_ibv_context(handle));
}

}  // namespace pinbell::verbs
