// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The VMAs of a grant, each over regions or over doorbells. Their page tables
 * are only a cache: faults fill them under domain->lock, and they are zapped
 * whenever the object at an offset changes.
 */
#include <linux/mm.h>
#include <linux/sched.h>

#include "compat.h"
#include "doorbell.h"
#include "grant_vma.h"
#include "pfn_map.h"
#include "region.h"

/* A fault maps at most this aligned batch of pages: one page table on x86-64. */
#define FAULT_BATCH_PAGES 512UL

/* Far below the value at which a page's reference count overflows. */
#define MAX_SCRATCH_MAP_COUNT BIT(24)

#define END_OF_DOORBELLS (PINBELL_FIRST_DOORBELL_PAGE + PINBELL_MAX_DOORBELLS)

static void zap_range(struct pinbell_grant *grant, pgoff_t start, pgoff_t end)
{
	unmap_mapping_range(&grant->mapping, (loff_t)start << PAGE_SHIFT,
			    (loff_t)(end - start) << PAGE_SHIFT, true);
	cond_resched();
}

static void zap_doorbells(struct pinbell_grant *grant)
{
	zap_range(grant, PINBELL_FIRST_DOORBELL_PAGE, END_OF_DOORBELLS);
}

void pinbell_vma_zap_all(struct pinbell_grant *grant)
{
	lockdep_assert_held(&grant->domain->lock);
	zap_range(grant, 0, END_OF_DOORBELLS);
}

/*
 * Completes a change to the space: zaps the page offsets [@start, @end) in
 * every grant, and releases the write lock. Copies and faults may run
 * meanwhile, and already observe the change.
 */
void pinbell_vma_zap_and_unlock(struct pinbell_domain *domain, pgoff_t start,
				pgoff_t end)
{
	struct pinbell_grant *grant;

	downgrade_write(&domain->lock);
	/* To unmap_mapping_range(), a length of zero means "to the end". */
	if (start < end) {
		list_for_each_entry(grant, &domain->grants, entry)
			zap_range(grant, start, end);
	}
	up_read(&domain->lock);
}

/*
 * The kernel makes any PTE in a writable VMA writable on a write fault, so a
 * read-only region is visible only in a VMA without VM_MAYWRITE.
 */
static struct pinbell_region *find_visible_region(struct pinbell_grant *grant,
						  const struct vm_fault *vmf)
{
	struct pinbell_region *region;

	if (grant->revoked)
		return NULL;
	region = pinbell_region_find(grant->domain, (u64)vmf->pgoff << PAGE_SHIFT);
	if (!region || vmf->pgoff >= pinbell_region_map_end(region))
		return NULL;
	if (!region->writable && vmf->vma->vm_flags & VM_MAYWRITE)
		return NULL;
	return region;
}

static vm_fault_t map_batch(const struct pinbell_region *region,
			    const struct vm_fault *vmf)
{
	struct vm_area_struct *vma = vmf->vma;
	unsigned long batch_index = (vmf->address >> PAGE_SHIFT) % FAULT_BATCH_PAGES;
	pgoff_t start = max(pinbell_region_map_start(region), vma->vm_pgoff);
	pgoff_t end = min(pinbell_region_map_end(region), vma->vm_pgoff + vma_pages(vma));

	start = vmf->pgoff - min(batch_index, vmf->pgoff - start);
	end = min(end, vmf->pgoff + FAULT_BATCH_PAGES - batch_index);

	return pinbell_insert_pfns(vma, vma->vm_start + (start - vma->vm_pgoff) * PAGE_SIZE,
				   pinbell_region_get_pages(region, start), end - start);
}

/*
 * Another thread may have inserted a huge PMD concurrently, which
 * vmf_insert_pfn() does not handle. A page table, once present, is never
 * replaced by one.
 */
static vm_fault_t map_base_pages(struct pinbell_grant *grant,
				 const struct pinbell_region *region,
				 const struct vm_fault *vmf)
{
	struct page *page = region ? pinbell_region_get_page(region, vmf->pgoff) : grant->scratch;
	vm_fault_t result = VM_FAULT_NOPAGE;
	bool is_huge;

	mutex_lock(&grant->table_lock);
	is_huge = pmd_trans_huge(READ_ONCE(*vmf->pmd));
	if (!is_huge)
		result = vmf_insert_pfn(vmf->vma, vmf->address, page_to_pfn(page));
	mutex_unlock(&grant->table_lock);

	if (is_huge || !region || result != VM_FAULT_NOPAGE)
		return result;
	return map_batch(region, vmf);
}

static vm_fault_t handle_region_fault(struct vm_fault *vmf)
{
	struct pinbell_grant *grant = vmf->vma->vm_file->private_data;
	struct pinbell_domain *domain = grant->domain;
	struct pinbell_region *region;
	vm_fault_t result;

	down_read(&domain->lock);
	region = find_visible_region(grant, vmf);
	result = map_base_pages(grant, region, vmf);
	pinbell_counter_add(domain, region ? PINBELL_FAULTS : PINBELL_SCRATCH_FAULTS, 1);
	up_read(&domain->lock);
	return result;
}

#ifdef CONFIG_ARCH_SUPPORTS_PMD_PFNMAP
/* Whether the region's pages from @start form one aligned huge page. */
static bool is_huge_page_at(const struct pinbell_region *region, pgoff_t start)
{
	unsigned long first_pfn, i;

	if (start < pinbell_region_map_start(region) ||
	    start + HPAGE_PMD_NR > pinbell_region_map_end(region))
		return false;
	first_pfn = page_to_pfn(pinbell_region_get_page(region, start));
	if (!IS_ALIGNED(first_pfn, HPAGE_PMD_NR))
		return false;
	for (i = 1; i < HPAGE_PMD_NR; i++) {
		if (page_to_pfn(pinbell_region_get_page(region, start + i)) != first_pfn + i)
			return false;
	}
	return true;
}

static vm_fault_t handle_region_huge_fault(struct vm_fault *vmf, huge_fault_size_t size)
{
	struct vm_area_struct *vma = vmf->vma;
	struct pinbell_grant *grant = vma->vm_file->private_data;
	struct pinbell_domain *domain = grant->domain;
	unsigned long address = vmf->address & HPAGE_PMD_MASK;
	vm_fault_t result = VM_FAULT_FALLBACK;
	struct pinbell_region *region;
	pgoff_t start;

	if (size != HUGE_FAULT_PMD || address < vma->vm_start ||
	    address + HPAGE_PMD_SIZE > vma->vm_end)
		return result;
	/* Fall back to base pages if the kernel write-protects for dirty tracking. */
	if (!pmd_none(pmdp_get(vmf->pmd)) ||
	    (vmf->flags & FAULT_FLAG_WRITE && !pmd_write(pfn_pmd(0, vma->vm_page_prot))))
		return result;
	start = vma->vm_pgoff + ((address - vma->vm_start) >> PAGE_SHIFT);

	down_read(&domain->lock);
	region = find_visible_region(grant, vmf);
	if (region && is_huge_page_at(region, start)) {
		unsigned long pfn = page_to_pfn(pinbell_region_get_page(region, start));

		mutex_lock(&grant->table_lock);
		/*
		 * With write=true this warns if another thread has added a page
		 * table.
		 */
		result = vmf_insert_pfn_pmd(vmf, pfn, false);
		mutex_unlock(&grant->table_lock);
		pinbell_counter_add(domain, PINBELL_FAULTS, 1);
	}
	up_read(&domain->lock);
	return result;
}
#endif

/*
 * Each PTE in a doorbell VMA holds a page reference, and the peer controls
 * their number. Zap them periodically, so that the count cannot overflow.
 */
static struct page *get_doorbell_scratch(struct pinbell_grant *grant)
{
	if (!(atomic_inc_return(&grant->scratch_map_count) % MAX_SCRATCH_MAP_COUNT))
		zap_doorbells(grant);
	return grant->scratch;
}

/* Inserts the page under domain->lock; the caller could insert it after a zap. */
static vm_fault_t handle_doorbell_fault(struct vm_fault *vmf)
{
	struct pinbell_grant *grant = vmf->vma->vm_file->private_data;
	struct pinbell_domain *domain = grant->domain;
	struct page *page = NULL;
	vm_fault_t result;

	down_read(&domain->lock);
	if (!grant->revoked)
		page = pinbell_doorbell_find_page(domain, vmf->pgoff - PINBELL_FIRST_DOORBELL_PAGE);
	result = vmf_insert_page(vmf->vma, vmf->address, page ?: get_doorbell_scratch(grant));
	pinbell_counter_add(domain, page ? PINBELL_FAULTS : PINBELL_SCRATCH_FAULTS, 1);
	up_read(&domain->lock);
	return result;
}

/* After MADV_DOFORK a child would copy PTEs that scratch_map_count omits. */
static void open_doorbell_vma(struct vm_area_struct *vma)
{
	if (vma->vm_mm != current->mm)
		zap_doorbells(vma->vm_file->private_data);
}

static const struct vm_operations_struct region_vm_ops = {
	.fault = handle_region_fault,
#ifdef CONFIG_ARCH_SUPPORTS_PMD_PFNMAP
	.huge_fault = handle_region_huge_fault,
#endif
};

static const struct vm_operations_struct doorbell_vm_ops = {
	.open = open_doorbell_vma,
	.fault = handle_doorbell_fault,
};

static bool is_vma_within(struct vm_area_struct *vma, pgoff_t start, pgoff_t end)
{
	return vma->vm_pgoff >= start && vma->vm_pgoff < end &&
	       vma_pages(vma) <= end - vma->vm_pgoff;
}

int pinbell_vma_mmap(struct file *file, struct vm_area_struct *vma)
{
	unsigned long set = VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP;
	unsigned long clear = VM_EXEC | VM_MAYEXEC;

	/* Inserting a PFN into a copy-on-write mapping is a BUG(). */
	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;

	if (is_vma_within(vma, 0, PINBELL_FIRST_DOORBELL_PAGE)) {
		/* Anonymous pages can be inserted only by PFN. */
		set |= VM_PFNMAP | VM_IO;
		if (IS_ENABLED(CONFIG_ARCH_SUPPORTS_PMD_PFNMAP))
			set |= VM_HUGEPAGE;
		vma->vm_ops = &region_vm_ops;
	} else if (is_vma_within(vma, PINBELL_FIRST_DOORBELL_PAGE, END_OF_DOORBELLS)) {
		set |= VM_MIXEDMAP;
		vma->vm_ops = &doorbell_vm_ops;
	} else {
		return -EINVAL;
	}

	if (!(vma->vm_flags & VM_WRITE))
		clear |= VM_MAYWRITE;
	vm_flags_mod(vma, set, clear);
	return 0;
}
