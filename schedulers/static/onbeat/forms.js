"use strict";
// Lists and forms: selection, fields that apply only to one choice, rows that can be added, and the live preview.
{
  const root = document.querySelector(".ob");

  // data-when="kind=report reminder" shows an element while the field `kind` has one of those values.
  function showWhatApplies() {
    for (const part of root.querySelectorAll("[data-when]")) {
      const [name, values] = part.dataset.when.split("=");
      const field = part.closest("form").elements[name];
      part.hidden = !field || !values.split(" ").includes(field.value);
    }
  }

  function countSelection() {
    for (const form of root.querySelectorAll("form[data-bulk]")) {
      const count = form.querySelectorAll("[name=_selected_action]:checked").length;
      const all = form.elements.select_across?.checked;
      for (const button of form.querySelectorAll("[name=action]")) button.disabled = !count && !all;
      form.querySelector("[data-count]").textContent = all ? "All that match" : `${count} selected`;
    }
  }

  let timer, latest;
  function preview() {
    const panel = root.querySelector("[data-preview]");
    if (!panel) return;
    clearTimeout(timer);
    timer = setTimeout(async () => {
      const body = (latest = new FormData(panel.closest("form")));
      // With the token in a header, the server keeps no record of this as a form that was sent.
      const headers = { "X-CSRFToken": body.getAll("csrfmiddlewaretoken").at(-1) };
      body.delete("csrfmiddlewaretoken");
      const response = await fetch(panel.dataset.preview, { method: "POST", body, headers }).catch(() => null);
      const html = response?.ok && !response.redirected ? await response.text() : "The preview could not be loaded.";
      if (body === latest) panel.innerHTML = html;
    }, 250);
  }

  function addEntry(prefix) {
    const total = root.querySelector(`[name=${prefix}-TOTAL_FORMS]`);
    const template = root.querySelector(`template[data-entry=${prefix}]`);
    template.insertAdjacentHTML("beforebegin", template.innerHTML.replaceAll("__prefix__", total.value++));
    const entry = template.previousElementSibling;
    showWhatApplies();
    entry.dispatchEvent(new CustomEvent("formset:added", { bubbles: true }));
    entry.querySelector("select, input").focus();
  }

  function removeEntry(entry) {
    entry.querySelector("[name$=-DELETE]").value = "on";
    entry.hidden = true;
    entry.parentElement.querySelector("[data-add]").focus();
    preview();
  }

  // The rows' order is in their fields' names, so it is the values that move.
  function raiseEntry(entry) {
    const entries = [...entry.parentElement.querySelectorAll(".ob-entry:not([hidden])")];
    const above = entries[entries.indexOf(entry) - 1];
    if (!above) return;
    const [mine, theirs] = [entry, above].map((row) => row.querySelectorAll("[name]"));
    mine.forEach((field, index) => {
      const held = field.type === "checkbox" ? "checked" : "value";
      [field[held], theirs[index][held]] = [theirs[index][held], field[held]];
    });
    preview();
    showWhatApplies();
    above.querySelector("[data-raise]").focus();
  }

  let pointing = false;
  root.addEventListener("pointerdown", () => (pointing = true));
  root.addEventListener("keydown", () => (pointing = false));
  root.addEventListener("click", ({ target }) => {
    if (target.matches("[data-add]")) addEntry(target.dataset.add);
    if (target.matches("[data-raise]")) raiseEntry(target.closest(".ob-entry"));
    if (target.matches("[data-remove]")) removeEntry(target.closest(".ob-entry"));
  });
  root.addEventListener("change", ({ target }) => {
    if (target.matches("[data-all]")) {
      for (const box of target.form.querySelectorAll("[name=_selected_action]")) box.checked = target.checked;
    }
    // Arrow keys change a select box at each press, so the keyboard ends with the button.
    if (pointing && target.matches(".ob-filters select")) target.form.requestSubmit();
    showWhatApplies();
    countSelection();
  });
  root.addEventListener("submit", (event) => {
    const question = event.submitter?.dataset.confirm;
    if (question && !confirm(question)) event.preventDefault();
  });
  root.addEventListener("input", preview);
  // The admin's pickers report changes through jQuery alone.
  window.django?.jQuery?.(root).on("change", ".admin-autocomplete", preview);

  // A picker focuses its search box from a timer, so a busy browser would lose the first keys. The box is on the page
  // once the event has been handled, and the click that opened the picker must not take the focus back.
  window.django?.jQuery?.(root).on("select2:open", () => {
    queueMicrotask(() => document.querySelector(".select2-search--dropdown input")?.focus());
  });
  root.addEventListener("mousedown", (event) => {
    if (event.target.closest(".select2-selection--single")) event.preventDefault();
  });

  showWhatApplies();
  countSelection();
  preview();
}
