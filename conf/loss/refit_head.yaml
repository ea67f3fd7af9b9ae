name: refit_head
