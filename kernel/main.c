// SPDX-License-Identifier: GPL-2.0 OR MIT
/* pinbell lets one process pin its memory and grant it to another. */
#include <linux/module.h>

#include "compat.h"
#include "device.h"
#include "memlock.h"
#include "mm_owner.h"
#include "netlink.h"

static int __init pinbell_init(void)
{
	int err = pinbell_netlink_init();

	if (err)
		return err;
	if (is_page_table_check_enabled())
		pr_notice("pinbell: with page_table_check on, only shared memory can be pinned\n");
	err = pinbell_device_init();
	if (err)
		pinbell_netlink_exit();
	return err;
}

static void __exit pinbell_exit(void)
{
	pinbell_device_exit();
	pinbell_netlink_exit();
	pinbell_owner_exit();
	pinbell_memlock_exit();
}

module_init(pinbell_init);
module_exit(pinbell_exit);

MODULE_DESCRIPTION("Pinned regions, doorbells and grants for the pinbell verbs device");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION(PINBELL_VERSION);
