#include "os/handle.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <memory>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

namespace os = pinbell::os;

namespace {

struct PublicPart {
    int value;
};

/// Each `test_id` has its own pool.
template <int test_id>
struct TestObject : os::Handle<TestObject<test_id>, PublicPart> {
    explicit TestObject(bool should_throw = false) {
        if (should_throw) throw std::runtime_error("constructor failure");
    }
    using os::Handle<TestObject, PublicPart>::invalidate_handle;

    alignas(128) std::array<std::byte, 200> private_part{};
};

template <class Object>
PublicPart* create_and_destroy() {
    return std::make_unique<Object>().get();
}

}  // namespace

TEST(Handle, DestroyedObjectIsRejectedAndItsPublicPartStaysReadable) {
    using Object = TestObject<0>;
    auto object = std::make_unique<Object>();
    PublicPart* const handle = object.get();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(handle) % alignof(Object), 0U);
    EXPECT_EQ(Object::try_find(handle), object.get());
    handle->value = 7;
    asm volatile("" ::: "memory");  // as if the application had written it, before another call

    object.reset();
    asm volatile("" ::: "memory");
    EXPECT_EQ(Object::try_find(handle), nullptr);
    EXPECT_TRUE(Object::is_in_pool(handle));
    EXPECT_FALSE(static_cast<Object*>(handle)->is_inherited());
    EXPECT_EQ(handle->value, 7);
}

TEST(Handle, InvalidatedObjectIsRejectedBeforeItsDestruction) {
    TestObject<1>* const object = new TestObject<1>;
    object->invalidate_handle();
    EXPECT_EQ(TestObject<1>::try_find(object), nullptr);
    delete object;
}

TEST(Handle, ForeignPointersAreRejectedWithoutDereferencing) {
    using Object = TestObject<2>;
    const auto object = std::make_unique<Object>();
    const auto other_type = std::make_unique<TestObject<3>>();
    const auto address = reinterpret_cast<uintptr_t>(object.get());
    for (const uintptr_t invalid : {uintptr_t{0}, uintptr_t{1}, address + 8, address + 4096,
                                    reinterpret_cast<uintptr_t>(other_type.get())})
        EXPECT_EQ(Object::try_find(reinterpret_cast<PublicPart*>(invalid)), nullptr) << invalid;
}

TEST(Handle, BytewiseCopyIsNotUsable) {
    using Object = TestObject<4>;
    const auto original = std::make_unique<Object>();
    const auto copy = std::make_unique<Object>();
    // NOLINTNEXTLINE(bugprone-undefined-memory-manipulation): a C program may copy a handle
    std::memcpy(static_cast<void*>(copy.get()), original.get(), sizeof(Object));
    EXPECT_FALSE(copy->is_usable());
    EXPECT_FALSE(copy->is_inherited());
}

TEST(Handle, SlotsAreReusedInOrderAfterTheQuarantine) {
    using Object = TestObject<5>;
    constexpr size_t slot_count = os::SlotPool<Object>::quarantine_count + 1;
    std::vector<PublicPart*> handles;
    handles.reserve(3 * slot_count);
    for (size_t index = 0; index < 3 * slot_count; ++index)
        handles.push_back(create_and_destroy<Object>());
    EXPECT_EQ(std::set(handles.begin(), handles.end()).size(), slot_count);
    for (size_t index = slot_count; index < handles.size(); ++index)
        ASSERT_EQ(handles[index], handles[index - slot_count]);
}

TEST(Handle, ThrowingConstructorReleasesItsSlot) {
    using Object = TestObject<6>;
    PublicPart* const first = create_and_destroy<Object>();
    for (size_t index = 0; index < os::SlotPool<Object>::quarantine_count; ++index)
        EXPECT_THROW(std::make_unique<Object>(true), std::runtime_error);
    EXPECT_EQ(create_and_destroy<Object>(), first);
}

TEST(Handle, ConcurrentThreadsGetDistinctSlotsAcrossChunks) {
    using Object = TestObject<7>;
    constexpr size_t objects_per_thread = 5000;
    std::array<std::vector<std::unique_ptr<Object>>, 4> objects;
    {
        std::vector<std::jthread> threads;
        threads.reserve(objects.size());
        for (auto& thread_objects : objects) {
            threads.emplace_back([&thread_objects] {
                for (size_t index = 0; index < objects_per_thread; ++index) {
                    create_and_destroy<Object>();
                    thread_objects.push_back(std::make_unique<Object>());
                }
            });
        }
    }
    std::set<Object*> found;
    for (const auto& thread_objects : objects) {
        for (const auto& object : thread_objects) found.insert(Object::try_find(object.get()));
    }
    EXPECT_FALSE(found.contains(nullptr));
    EXPECT_EQ(found.size(), objects.size() * objects_per_thread);
}

TEST(Handle, ForkedChildDistinguishesInheritedDestroyedAndOwnObjects) {
    using Object = TestObject<8>;
    const auto inherited = std::make_unique<Object>();
    const auto* destroyed = static_cast<Object*>(create_and_destroy<Object>());
    const pid_t child = fork();
    if (child == 0) {
        const auto own = std::make_unique<Object>();
        const bool is_correct = inherited->is_inherited() && !inherited->is_usable() &&
                                !destroyed->is_inherited() && !destroyed->is_usable() &&
                                own->is_usable() && !own->is_inherited();
        _exit(is_correct ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(inherited->is_usable());
}
