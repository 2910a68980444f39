// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Linux 5.19 */
#include <linux/mm.h>

bool probe(struct page *page);
bool probe(struct page *page)
{
	return PageAnonExclusive(page);
}
