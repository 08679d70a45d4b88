description: Five heads of SmolLM2 for two-digit sums. Add model=smollm2
model: HuggingFaceTB/SmolLM2-135M-Instruct
task: sums
source: circuiteval's discover, by eap_ig on the LD of whole answers, with mean ablation and 100 prompts
roles:
  sum:
    nodes: [L20H6, L20H7, L20H8, L21H2, L23H3]
# The prompts that found it, which runs leave out.
ranked_on: [
  '00a5526736', '00e96e4927', '015cf0e231', '060e3311f4', '0623d44b5c', '085e66ca6a', '08733d1c55', '0b90d687fc',
  '0bb17df741', '0c23144a7a', '0dc9b02398', '0e1a601879', '0f3258a2fd', '106f582222', '1397bbd6d4', '1495dacba0',
  '19f0461e0a', '1ad5b3b680', '1c2700bd37', '21310141d4', '254687a4d0', '2557c34375', '2d6b85b438', '30d072f9cc',
  '3159b18e9e', '359b5f3fdb', '3fab693fbf', '40adda9da8', '4521009380', '45400e8a02', '48013b3b31', '482ef21b92',
  '4ae9021557', '55a7ae4106', '5ae868ab13', '619a61e1ca', '6225578cd7', '67b39885e5', '6be6ee487a', '75639201de',
  '75a167ed5f', '773f7d502c', '7ca8149517', '7d57cbb9aa', '7e9b37db57', '81e64f51ed', '84f4962a03', '854d41013e',
  '87acf801c2', '8823ed84ca', '89278e6e74', '8b6c99a963', '8e941b6dc1', '9178005b3a', '92e249263e', '97d32f8c9d',
  '9a8cbaa948', '9cc6614979', 'a0e4d98031', 'a256332564', 'a33fa37e56', 'a620c642f8', 'a70e12432b', 'a836e6b9e5',
  'a86fa15fa2', 'a872ec3dad', 'ab24c8d475', 'aba9e2cc20', 'ac157a87c3', 'adc5bfa954', 'b14ea3c3bf', 'b1918544b6',
  'b2eba7e141', 'be8fa3ea61', 'bec4878b5e', 'bf1e4fc28e', 'bf316c5b49', 'c590ff7448', 'ca1b5038a2', 'ca289621ba',
  'caf04f71c7', 'cdb1ddfabe', 'd766418deb', 'd8106ef67b', 'dd467e8899', 'e331bff02d', 'e610afe917', 'e7ad78b642',
  'e8b2835662', 'ea60e93002', 'eefacd210d', 'efce4f95b6', 'f04560a127', 'f05b702e72', 'f0a9b870f6', 'f841621a34',
  'f9ece24b8b', 'fb004dedfe', 'ff3200bfd6', 'ffcda30a20'
]
