/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_COMPAT_H
#define PINBELL_COMPAT_H

/* All differences between kernel versions. Kbuild detects them with probes/. */

#include <linux/mm.h>

#include "probed.h"

#ifndef CONFIG_64BIT
#error "pinbell needs a 64-bit kernel"
#endif

#ifndef CONFIG_MMU_NOTIFIER
#error "pinbell needs a kernel with CONFIG_MMU_NOTIFIER"
#endif

#ifndef HAVE_VM_FLAGS_MOD
static inline void vm_flags_mod(struct vm_area_struct *vma, unsigned long set,
				unsigned long clear)
{
	vma->vm_flags = (vma->vm_flags | set) & ~clear;
}
#endif

#ifdef PG_kmemcg
/*
 * On these kernels the memcg charge shares a field with the map count, so a
 * charged page cannot be mapped. A second, unmapped page carries the charge.
 */
static inline struct page *alloc_mappable_page(gfp_t gfp)
{
	struct page *charged_page = alloc_page(gfp), *page;

	if (!charged_page)
		return NULL;
	page = alloc_page((gfp & ~__GFP_ACCOUNT) | __GFP_ZERO);
	if (page)
		set_page_private(page, (unsigned long)charged_page);
	else
		__free_page(charged_page);
	return page;
}

static inline void put_mappable_page(struct page *page)
{
	__free_page((struct page *)page_private(page));
	set_page_private(page, 0);
	put_page(page);
}
#else
static inline struct page *alloc_mappable_page(gfp_t gfp)
{
	return alloc_page(gfp | __GFP_ZERO);
}

static inline void put_mappable_page(struct page *page)
{
	put_page(page);
}
#endif

/*
 * Whether a pinned, write-protected private page is reused on its owner's next
 * write fault. Older kernels count the pin as a second user and copy the page.
 */
#ifdef HAVE_ANON_EXCLUSIVE
#define PROTECTED_PINS_SUPPORTED	true
#else
#define PROTECTED_PINS_SUPPORTED	false
#endif

/* The second parameter of huge_fault: an enum before Linux 6.6, then an order. */
#ifdef HAVE_HUGE_FAULT_ENUM
#define huge_fault_size_t	enum page_entry_size
#define HUGE_FAULT_PMD		PE_SIZE_PMD
#else
#define huge_fault_size_t	unsigned int
#define HUGE_FAULT_PMD		HPAGE_PMD_ORDER
#endif

/* Without this option, a huge PFN mapping is mistaken for an ordinary huge page. */
#ifdef CONFIG_ARCH_SUPPORTS_PMD_PFNMAP
#ifdef HAVE_PFN_T
#include <linux/pfn_t.h>
#define vmf_insert_pfn_pmd(vmf, pfn, write) \
	vmf_insert_pfn_pmd(vmf, pfn_to_pfn_t(pfn), write)
#endif
#endif

/* With page_table_check, a second writable PTE for an anonymous page is a BUG(). */
#ifdef CONFIG_PAGE_TABLE_CHECK
#include <linux/page_table_check.h>
#define is_page_table_check_enabled()	(!static_key_enabled(&page_table_check_disabled))
#else
#define is_page_table_check_enabled()	false
#endif

#ifndef HAVE_FOLIOS
#define folio			page
#define page_folio		compound_head
#define folio_test_anon		PageAnon
#define folio_test_hugetlb	PageHuge
#define folio_test_swapbacked	PageSwapBacked
#endif

#endif /* PINBELL_COMPAT_H */
