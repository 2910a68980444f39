// The preload in a program that, like this one, does not link libibverbs.
#include <dlfcn.h>

#include "api/fixture.h"

namespace api {
namespace {

void* find_loaded_libibverbs() {
    return dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
}

// Calls the preload's ibv_get_device_list(), which loads libibverbs.
int count_devices() {
    const auto get = reinterpret_cast<decltype(&ibv_get_device_list)>(
        dlsym(RTLD_DEFAULT, "ibv_get_device_list"));
    const auto release = reinterpret_cast<decltype(&ibv_free_device_list)>(
        dlsym(RTLD_DEFAULT, "ibv_free_device_list"));
    if (!get) harness::skip_test("the preload is not loaded");
    int count = 0;
    release(CHECK_OK(get(&count)));
    return count;
}

TEST(libibverbs, rtld_noload_succeeds_only_after_loading) {
    CHECK(!find_loaded_libibverbs());
    count_devices();
    CHECK_EQ(dlsym(CHECK_OK(find_loaded_libibverbs()), "ibv_open_device"),
             dlsym(RTLD_DEFAULT, "ibv_open_device"));
}

TEST(libibverbs, load_failure_lists_pinbell0_and_is_retried) {
    CHECK_EQ(harness::ResourceFault::call_without_free_fds(count_devices), 1);
    CHECK(!find_loaded_libibverbs());
    count_devices();
    CHECK(find_loaded_libibverbs());
}

}  // namespace
}  // namespace api
