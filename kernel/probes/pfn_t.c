// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Until Linux 6.16 */
#include <linux/mm.h>

pfn_t probe(void);
