// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Until Linux 6.5. The enum is compatible with unsigned int, so test an enumerator. */
#include <linux/mm.h>

vm_fault_t probe(struct vm_fault *vmf);
vm_fault_t probe(struct vm_fault *vmf)
{
	return vmf->vma->vm_ops->huge_fault(vmf, PE_SIZE_PMD);
}
