// The targets' device and sockets, which are private to this process and reach no other host.
#pragma once

#include <pinbell/pinbell.hpp>

#include "os/descriptor.hpp"

namespace fuzz {

/// The first call creates the directory and sets PINBELL_DIR to it. It is removed at exit.
const std::string& get_private_directory();

/// pinbell0, using that directory. It stays open until exit.
const std::shared_ptr<const pinbell::Device>& get_device();

/// Non-blocking Unix sockets of `type`.
std::pair<pinbell::os::Descriptor, pinbell::os::Descriptor> create_socket_pair(int type);

}  // namespace fuzz
