functions --copy fish_prompt __orka_plain_prompt
function fish_prompt
    # The prompt comes first, because it may show the last command's status.
    set --local lines (__orka_plain_prompt)
    printf '(orka) '
    string join -- \n $lines
end
