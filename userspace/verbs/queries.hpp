// The attributes of the device and its port.
#pragma once

#include "verbs/device.hpp"

namespace pinbell::verbs {

constexpr uint16_t default_pkey = 0xffff;

ibv_device_attr_ex make_device_attr(const Address& address);
/// These throw EINVAL for a port or a table index that does not exist.
ibv_port_attr make_port_attr(Device& device, uint32_t port);
ibv_gid_entry make_gid_entry(const Address& address, uint32_t port, uint32_t index);
void check_table_entry(uint32_t port, uint32_t index);

}  // namespace pinbell::verbs
