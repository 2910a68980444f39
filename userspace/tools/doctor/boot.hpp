// Checks that determine whether the module loads at boot.
#pragma once

#include "doctor/module.hpp"

namespace pinbell::doctor {

Finding check_dkms();
Finding check_secure_boot(const Module& module);
Finding check_service();

}  // namespace pinbell::doctor
