// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Linux 5.16 */
#include <linux/mm.h>

bool probe(struct page *page);
bool probe(struct page *page)
{
	return folio_test_swapbacked(page_folio(page));
}
