// One open port of a verbs device, and its function table: pinbell's or libibverbs'.
#pragma once

#include <memory>
#include <string>

#include "os/error.hpp"
#include "verbs/entry_points.hpp"

namespace pinbell::api {

template <class Object>
using VerbsPtr = std::unique_ptr<Object, int (*)(Object*)>;

class Adapter {
public:
    /// `specification` is NAME[:PORT[:GID_INDEX]].
    explicit Adapter(std::string_view specification);

    bool is_pinbell() const { return calls == &pinbell_private_verbs; }

    /// Throws for a verbs call that failed with `error`. The result is EIO, unless `error` is
    /// EBUSY, EOPNOTSUPP or resource exhaustion, or blames an argument and
    /// `may_be_invalid_argument` is set.
    [[noreturn]] void throw_verbs_error(int error, std::string_view operation,
                                        bool may_be_invalid_argument = false) const;

    void check_result(int error, std::string_view operation) const {
        if (error != 0) throw_verbs_error(error, operation);
    }

    template <class Object>
    VerbsPtr<Object> take_ownership(Object* object, int (*release)(Object*),
                                    std::string_view operation) const {
        if (!object) throw_verbs_error(errno, operation);
        return {object, release};
    }

    /// Keeps ownership of `object` if it throws.
    template <class Object>
    void destroy_object(VerbsPtr<Object>& object, std::string_view operation) const {
        check_result(object.get_deleter()(object.get()), operation);
        static_cast<void>(object.release());
    }

    std::string name;
    const pinbell_verbs_table* calls = nullptr;
    VerbsPtr<ibv_context> context{nullptr, nullptr};
    ibv_device_attr limits{};
    uint8_t port_number = 1;
    ibv_port_attr port{};
    ibv_gid_entry gid{};

private:
    void open_context();
    void query_port();
    void select_gid();
    bool query_gid(uint32_t index, ibv_gid_entry& entry) const;
};

}  // namespace pinbell::api
