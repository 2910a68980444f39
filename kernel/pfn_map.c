// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * vmf_insert_pfn() has no batched form, and on x86 it searches the resource
 * tree for each PFN's cache mode. Anonymous pages always have the default mode,
 * so their PTEs are set directly. Other architectures do no such search, and do
 * not export every symbol that setting a PTE needs.
 */
#include <linux/mm.h>

#include "compat.h"
#include "pfn_map.h"

struct pfn_batch {
	struct vm_area_struct *vma;
	struct page *const *next_page;
};

/* Called with the page table lock held. */
static int install_pte(pte_t *ptep, unsigned long address, void *data)
{
	struct pfn_batch *batch = data;
	pte_t pte = pfn_pte(page_to_pfn(*batch->next_page++), batch->vma->vm_page_prot);

	if (pte_none(ptep_get(ptep)))
		set_pte_at(batch->vma->vm_mm, address, ptep, pte_mkspecial(pte));
	return 0;
}

static bool are_all_anonymous(struct page *const *pages, unsigned long count)
{
	unsigned long i;

	for (i = 0; i < count; i++) {
		if (!folio_test_anon(page_folio(pages[i])))
			return false;
	}
	return true;
}

vm_fault_t pinbell_insert_pfns(struct vm_area_struct *vma, unsigned long address,
			       struct page *const *pages, unsigned long count)
{
	vm_fault_t result = VM_FAULT_NOPAGE;
	unsigned long i;

	if (IS_ENABLED(CONFIG_X86) && are_all_anonymous(pages, count)) {
		struct pfn_batch batch = { .vma = vma, .next_page = pages };
		int err = apply_to_page_range(vma->vm_mm, address, count * PAGE_SIZE,
					      install_pte, &batch);

		return err ? vmf_error(err) : result;
	}

	for (i = 0; i < count && result == VM_FAULT_NOPAGE; i++)
		result = vmf_insert_pfn(vma, address + i * PAGE_SIZE, page_to_pfn(pages[i]));
	return result;
}
